//! How long a hosted plane takes to create and to wake, on a real node that already has the images.

use std::path::Path;

use anyhow::Result;
use towline_testkit::{Hub, SingleNodeCluster, current_etcd};

use super::plane::create_and_wake;
use super::{median_and_range, table_head};

const KINDS: [(&str, &str); 2] = [("single", ""), ("highly available", "--high-availability")];

pub(super) fn run(binary: &Path, rounds: u8) -> Result<()> {
    let host = SingleNodeCluster::with_images(binary, "cluster.local", &current_etcd::images()?)?;
    // A round takes one volume for the single plane and three for the other.
    (0..4 * usize::from(rounds))
        .try_for_each(|number| host.add_volume_of_class(&format!("volume-{number}"), "fast"))?;
    let mut samples = [Vec::new(), Vec::new()];
    host.inside.enter(|| {
        let url = format!("--url=https://{}:8443", SingleNodeCluster::NODE_IP);
        let hub = Hub::start_on(
            binary,
            8443,
            &["--listen", "0.0.0.0:8443", &url, "--plane-image", "towline:local"],
        )?;
        let _agent = hub.connect("big", host.cluster.plane.admin_kubeconfig(), &[])?;
        for _ in 0..rounds {
            for (index, (_, flag)) in KINDS.into_iter().enumerate() {
                samples[index].push(create_and_wake(
                    &hub,
                    &format!("--host big --storage-class fast {flag}"),
                )?);
            }
        }
        Ok(())
    })?;
    table_head(&["hosted plane", "create s", "wake s"]);
    for ((name, _), all) in KINDS.into_iter().zip(samples) {
        let [create, wake] =
            [0, 1].map(|when| median_and_range(all.iter().map(|times| times[when]), 1));
        println!("| {name} | {create} | {wake} |");
    }
    Ok(())
}
