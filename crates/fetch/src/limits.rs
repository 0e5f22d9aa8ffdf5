//! The limits on what a source may hold. `docs/reference/limits.md` lists them.

/// The largest download: a pack of Git objects, a layer, a chart, or a chart repository's index.
pub(crate) const DOWNLOAD_BYTES: usize = 128 << 20;
/// The largest list of references or tags, manifest, or token.
pub(crate) const LISTING_BYTES: usize = 32 << 20;
/// The most bytes in a checkout, with its submodules.
pub(crate) const CHECKOUT_BYTES: u64 = 512 << 20;
/// The largest file in a Git repository.
pub(crate) const FILE_BYTES: usize = 128 << 20;
/// The most files, directories and links in a checkout.
pub(crate) const ENTRIES: usize = 100_000;
/// The most directories in each other.
pub(crate) const DEPTH: usize = 64;
/// The most submodules that are fetched for one checkout.
pub(crate) const SUBMODULES: usize = 50;
/// How far back a new commit's history is searched for the commit before it.
pub(crate) const HISTORY: u32 = 10_000;
pub(crate) const REDIRECTS: usize = 5;
/// The most pages of a registry's list of tags.
pub(crate) const TAG_PAGES: usize = 100;
