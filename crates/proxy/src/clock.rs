//! A monotonic clock whose readings fit in an `AtomicU64`.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(crate) fn in_micros(time: Duration) -> u64 {
    u64::try_from(time.as_micros()).unwrap_or(u64::MAX)
}

/// Returns the microseconds since the clock was first used.
pub(crate) fn micros() -> u64 {
    in_micros(START.elapsed())
}

pub(crate) fn micros_after(time: Duration) -> u64 {
    micros().saturating_add(in_micros(time))
}
