//! The kinds of object, and the list that registers them.
//!
//! To add a kind, write a module whose spec implements [`Resource`](super::Resource), and name the module and the
//! spec below. [`extension`] is the smallest example.

pub mod addon;
pub mod extension;
pub mod grant;
pub mod issuer;
pub mod plane;

// The order is that of help texts and schemas.
super::kind::register! {
    issuer::Issuer,
    grant::Grant,
    addon::Addon,
    plane::Plane,
    extension::Extension,
}
