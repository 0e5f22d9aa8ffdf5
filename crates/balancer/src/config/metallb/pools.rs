//! Reading an IPAddressPool.

use serde::Deserialize;

use super::check_selectors;
use super::object::{Object, Problem};
use crate::pool::{Pool, Range, Reservation};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    addresses: Vec<String>,
    auto_assign: Option<bool>,
    #[serde(rename = "avoidBuggyIPs")]
    avoid_buggy_ips: bool,
    service_allocation: Option<Reservation>,
}

pub(super) fn read(object: &Object) -> Result<Pool, Problem> {
    let spec: Spec = object.spec()?;
    if spec.addresses.is_empty() {
        return Err(object.problem("addresses", "give at least one range"));
    }
    if let Some(Reservation { namespace_selectors, service_selectors, .. }) =
        &spec.service_allocation
    {
        let fields = [
            ("serviceAllocation.namespaceSelectors", namespace_selectors),
            ("serviceAllocation.serviceSelectors", service_selectors),
        ];
        check_selectors(object, fields)?;
    }
    let ranges = spec.addresses.iter().enumerate().map(|(index, text)| {
        Range::read_leniently(text)
            .map_err(|problem| object.problem(&format!("addresses.{index}"), problem))
    });
    let name = object.id.name.parse().map_err(|problem| object.problem("", problem))?;
    let mut pool = Pool::new(name, ranges.collect::<Result<_, _>>()?);
    pool.labels = object.labels.clone();
    pool.is_automatic = spec.auto_assign.unwrap_or(true);
    pool.avoids_special = spec.avoid_buggy_ips;
    pool.reservation = spec.service_allocation;
    Ok(pool)
}
