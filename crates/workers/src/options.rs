//! The settings of the extension that runs workers on this machine.

use std::path::PathBuf;

use towline_api::objects::Network;
use towline_api::{Image, ObjectName};

/// The settings that [`run`](crate::extension::run) takes.
pub struct Options {
    /// The name of the Extension on the hub.
    pub name: ObjectName,
    /// The directory that holds the nodes' files, with one subdirectory for each plane.
    pub data_dir: PathBuf,
    /// The network from which each plane's nodes get a /24.
    pub network: Network,
    /// The absolute path of a directory of image archives, which every node loads.
    pub images: Option<PathBuf>,
    /// The image of pod sandboxes. `None` leaves containerd at its default.
    pub pause_image: Option<Image>,
    /// The path of the towline binary, which each node runs as its worker.
    pub binary: PathBuf,
}
