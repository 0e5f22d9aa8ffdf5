//! The names that stand for several countries.

use super::value::{Parsed, expected, items};

#[rustfmt::skip]
const GROUPS: [(&str, &str); 12] = [
    ("@ASEAN", "BN ID KH LA MM MY PH SG TH VN"),
    ("@BENELUX", "BE LU NL"),
    ("@DACH", "AT CH DE"),
    ("@EEA", "AT BE BG CY CZ DE DK EE ES FI FR GR HR HU IE IS IT LI LT LU LV MT NL NO PL PT RO SE SI SK"),
    ("@EU", "AT BE BG CY CZ DE DK EE ES FI FR GR HR HU IE IT LT LU LV MT NL PL PT RO SE SI SK"),
    ("@FIVE_EYES", "AU CA GB NZ US"),
    ("@G7", "CA DE FR GB IT JP US"),
    ("@GCC", "AE BH KW OM QA SA"),
    ("@LATAM", "AR BO BR CL CO CR CU DO EC GT HN MX NI PA PE PR PY SV UY VE"),
    ("@NORDICS", "DK FI IS NO SE"),
    ("@SCHENGEN", "AT BE BG CH CZ DE DK EE ES FI FR GR HR HU IS IT LI LT LU LV MT NL NO PL PT RO SE SI SK"),
    ("@USMCA", "CA MX US"),
];

/// Returns the items of a list of countries, with each group's members in its place.
pub(super) fn expand_groups(text: &str) -> Parsed<Vec<&str>> {
    let mut codes = Vec::new();
    for item in items(text) {
        match GROUPS.iter().find(|(name, _)| name.eq_ignore_ascii_case(item)) {
            Some((_, members)) => codes.extend(members.split(' ')),
            None if item.starts_with('@') => return Err(expected("a group such as @EU", item)),
            // No database has this code, so a rule with it would silently match nobody.
            None if item.eq_ignore_ascii_case("UK") => return Err(expected("GB", item)),
            None => codes.push(item),
        }
    }
    Ok(codes)
}
