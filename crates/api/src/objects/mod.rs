//! The objects that `towline apply` takes.
//!
//! Each kind is a module of [`kinds`] whose spec implements [`Resource`]. An [`Object`] is valid by
//! itself once it exists, and [`review`] checks objects against each other.

mod defaults;
mod kind;
pub mod kinds;
mod object;
mod resource;
mod review;
mod selector;
mod table;
#[cfg(test)]
mod tests;
mod validation;

use self::defaults::{is_default, or_empty};
pub use self::kinds::addon::{
    Addon, AddonSource, HIDDEN, Override, Values, Wave, is_chart, is_template,
};
pub use self::kinds::extension::{Extension, ExtensionStatus, Provision};
pub use self::kinds::grant::{Allowance, Grant, GroupName, Pattern, Patterns, TemplateViolation};
pub use self::kinds::issuer::{
    Audience, ExtraClaims, Issuer, IssuerStatus, IssuerUrl, Login, Profile,
};
pub use self::kinds::plane::{
    Backups, Cron, Hibernation, Hosted, Images, KubernetesVersion, Network, Networks, Plane,
    Required, SleepSchedule, VersionError, Zone,
};
pub use self::kinds::{Kind, Spec};
pub use self::object::{API_VERSION, Metadata, Object, Reference};
pub use self::resource::{Dependency, Registered, Resource};
pub use self::review::{InUse, Review, check_deletion, review};
pub use self::selector::Selector;
pub use self::table::{Table, cell};
pub use self::validation::{Cause, Flaw, decode};
