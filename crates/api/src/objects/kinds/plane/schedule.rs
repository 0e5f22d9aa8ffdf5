//! Cron expressions, and the time zones in which they are evaluated.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::text::checked_text;

checked_text!(
    /// A cron expression with five fields, or an alias such as `@daily`. It is known to fire at some time.
    Cron,
    "cron line",
    "write minute, hour, day of the month, month and day of the week, such as \"0 20 * * 1-5\", for a time that comes",
    |text| text.len() <= 200 && next(text, TimeZone::UTC, Timestamp::UNIX_EPOCH).is_some()
);

checked_text!(
    /// The name of a time zone in the IANA database, such as `Europe/Berlin`.
    TimeZoneName,
    "time zone",
    "use a name such as Europe/Berlin or UTC",
    |text| jiff::tz::db().get(text).is_ok_and(|zone| !zone.is_unknown())
);

fn next(line: &str, zone: TimeZone, after: Timestamp) -> Option<Timestamp> {
    use croner::parser::{CronParser, Seconds, Year};
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
    let after = Timestamp::from_second(after.as_second()).ok()?.to_zoned(zone);
    Some(parser.parse(line).ok()?.find_next_occurrence(&after, false).ok()?.timestamp())
}

impl Cron {
    /// Returns the first time after `after` at which the expression fires. Without a zone, it is evaluated in UTC.
    pub fn next_after(&self, zone: Option<&TimeZoneName>, after: Timestamp) -> Option<Timestamp> {
        let zone = zone.and_then(|zone| jiff::tz::db().get(zone.as_str()).ok());
        next(&self.0, zone.unwrap_or(TimeZone::UTC), after)
    }

    /// Returns the last time at which the expression fires after `since` and no later than `now`. Without a
    /// zone, the expression is evaluated in UTC.
    pub fn last_between(
        &self,
        zone: Option<&TimeZoneName>,
        since: Timestamp,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let step = |after: &Timestamp| self.next_after(zone, *after).filter(|time| *time <= now);
        std::iter::successors(step(&since), step).last()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_read_in_its_zone_across_a_change_of_the_clocks() {
        let line: Cron = "30 2 * * *".parse().unwrap();
        let zone: TimeZoneName = "Europe/Berlin".parse().unwrap();
        for (day, expected) in
            [("03-28", "01:30"), ("03-29", "01:00"), ("03-30", "00:30"), ("10-25", "00:30")]
        {
            let at = |time: &str| format!("2026-{day}T{time}:00Z").parse().unwrap();
            assert_eq!(
                line.last_between(Some(&zone), at("00:00"), at("23:00")),
                Some(at(expected)),
                "{day}"
            );
            assert_eq!(line.last_between(Some(&zone), at(expected), at("23:00")), None, "{day}");
        }
    }

    #[test]
    fn a_line_that_never_fires_is_refused() {
        for bad in ["", "* * * *", "* * * * * *", "61 * * * *", "0 0 30 2 *", "daily"] {
            assert!(bad.parse::<Cron>().is_err(), "{bad}");
        }
        assert!(
            "@daily".parse::<Cron>().is_ok() && "Mars/Olympus".parse::<TimeZoneName>().is_err()
        );
    }
}
