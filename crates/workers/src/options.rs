//! The settings of the extension that runs workers on this machine.

use std::path::PathBuf;

use towline_api::objects::Network;
use towline_api::{Image, ObjectName};

pub struct Options {
    pub name: ObjectName,
    pub data_dir: PathBuf,
    /// Each plane's nodes get a /24 of it.
    pub network: Network,
    /// A folder of image archives, which every node loads. It must be absolute.
    pub images: Option<PathBuf>,
    pub pause_image: Option<Image>,
    /// towline itself.
    pub binary: PathBuf,
}
