//! Translates Gateway API objects into the proxy's port tables, and into their own status. It does no I/O.
//!
//! [`GatewayObjects`] holds the objects and notes what changes. The [`Translator`] resolves each Gateway's
//! listeners, and compiles each route to attachments on them. It keeps both until something that they have
//! read changes, and builds the port tables whole from them.

mod attachment;
mod backends;
mod classes;
mod conflicts;
mod gateways;
mod kinds;
mod listeners;
mod matches;
mod objects;
pub(crate) mod policy;
mod precedence;
mod resolver;
mod route;
mod route_filters;
mod rules;
mod status;
mod store;
mod strays;
mod table;
#[cfg(test)]
mod tests;
mod translator;

pub(crate) use self::classes::ClassSelection;
pub(crate) use self::gateways::{ResolvedGateway, ServiceType};
pub(crate) use self::kinds::{GROUP, Kind, KindKey};
pub(crate) use self::listeners::PortKey;
pub(crate) use self::matches::{PathRank, pattern_rank};
pub(crate) use self::status::{Exposure, Exposures, StatusWrite};
pub(crate) use self::store::{GatewayObjects, Referrer};
pub(crate) use self::translator::Translator;
