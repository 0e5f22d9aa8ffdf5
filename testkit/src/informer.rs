//! A program that follows ConfigMaps with client-go's shared informers.

use std::path::PathBuf;

use anyhow::Result;

use crate::go_module::GoModule;

/// The Go module of the program.
pub const MODULE: GoModule = GoModule {
    folder: concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/informer"),
    sources: [
        include_str!("../../conformance/informer/go.mod"),
        include_str!("../../conformance/informer/main.go"),
    ],
};

/// Returns the path of the program, which is built if it is missing.
pub fn program() -> Result<PathBuf> {
    MODULE.built("informer", "build", ".")
}
