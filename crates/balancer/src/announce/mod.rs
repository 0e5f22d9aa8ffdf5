//! Drawing the traffic for an address to this node.
//!
//! [`targets`] decides which addresses this node can serve, whatever the protocol. An announcer makes
//! those addresses known to the network, and sees no Service. [`layer2`] announces by ARP and NDP.

pub(crate) mod layer2;
pub(crate) mod targets;
