//! What must hold for any bytes from a peer or a cluster.
//!
//! Each module has a `check`, which panics if its input breaks a rule, and `seeds` to start from.
//! `cargo xtask fuzz` runs them under libFuzzer. Nothing that ships depends on this crate.

pub mod bodies;
pub mod events;
pub mod frames;
pub mod lines;
pub mod packets;
pub mod requests;
pub mod responses;
pub mod rules;
mod script;

pub struct Target {
    pub name: &'static str,
    pub check: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 8] = [
    Target { name: "frames", check: frames::check, seeds: frames::seeds },
    Target { name: "events", check: events::check, seeds: events::seeds },
    Target { name: "lines", check: lines::check, seeds: lines::seeds },
    Target { name: "rules", check: rules::check, seeds: rules::seeds },
    Target { name: "bodies", check: bodies::check, seeds: bodies::seeds },
    Target { name: "requests", check: requests::check, seeds: requests::seeds },
    Target { name: "responses", check: responses::check, seeds: responses::seeds },
    Target { name: "packets", check: packets::check, seeds: packets::seeds },
];

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.expect("a runtime with no driver starts").block_on(future)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_check_holds_for_its_seeds_and_for_slight_changes_to_them() {
        let mut random = fastrand::Rng::with_seed(0);
        for target in super::TARGETS {
            for seed in (target.seeds)() {
                (target.check)(&seed);
                for _ in 0..50 {
                    let mut changed = seed.clone();
                    changed[random.usize(..seed.len())] = random.u8(..);
                    (target.check)(&changed);
                }
            }
        }
    }
}
