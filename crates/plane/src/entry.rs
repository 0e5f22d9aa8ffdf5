//! The unit in which a plane's objects are copied out of etcd and back in.

/// A key in etcd, without the plane's prefix, and its value.
pub(crate) type Entry = (String, Vec<u8>);
