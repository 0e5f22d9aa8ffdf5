//! Fuzz targets: the invariants that must hold for any bytes from a peer or a cluster.

pub mod bodies;
pub mod events;
pub mod frames;
pub mod lines;
pub mod packets;
pub mod requests;
pub mod responses;
pub mod routing;
pub mod rules;
mod script;
pub mod snippets;

/// One fuzz target.
pub struct Target {
    /// The name that `cargo xtask fuzz` takes, which is also the name of the target's example program.
    pub name: &'static str,
    /// Panics if the input breaks an invariant.
    pub check: fn(&[u8]),
    /// Returns the initial corpus.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Every fuzz target.
pub const TARGETS: [Target; 10] = [
    Target { name: "frames", check: frames::check, seeds: frames::seeds },
    Target { name: "events", check: events::check, seeds: events::seeds },
    Target { name: "lines", check: lines::check, seeds: lines::seeds },
    Target { name: "rules", check: rules::check, seeds: rules::seeds },
    Target { name: "bodies", check: bodies::check, seeds: bodies::seeds },
    Target { name: "requests", check: requests::check, seeds: requests::seeds },
    Target { name: "responses", check: responses::check, seeds: responses::seeds },
    Target { name: "packets", check: packets::check, seeds: packets::seeds },
    Target { name: "routing", check: routing::check, seeds: routing::seeds },
    Target { name: "snippets", check: snippets::check, seeds: snippets::seeds },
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
