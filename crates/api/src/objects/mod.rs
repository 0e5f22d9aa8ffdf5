//! The objects that `towline apply` takes.
//!
//! Each kind is a module of [`kinds`] whose spec implements [`Resource`]. An [`Object`] is valid by
//! itself once it exists, and [`review`] checks objects against each other.

mod defaults;
mod kind;
pub mod kinds;
mod object;
mod remote;
mod resource;
mod review;
mod secret_text;
mod selector;
mod table;
#[cfg(test)]
mod tests;
mod validation;

use self::defaults::{is_default, or_empty};
pub use self::kinds::addon::{
    Addon, AddonSource, DecryptedParts, FailurePolicy, Override, REDACTED, Values, ValuesKind,
    ValuesSource, Wave, Window, is_chart, is_template, is_values_file,
};
pub use self::kinds::app::{App, AppStatus, AppTls, ServicePort};
pub use self::kinds::audit_sink::{AuditSink, AuditSinkStatus, SinkFormat};
pub use self::kinds::credential::Credential;
pub use self::kinds::extension::{Capability, Extension, ExtensionStatus};
pub use self::kinds::grant::{
    ApprovalPolicy, EnvironmentTemplate, Grant, GrantedAction, GroupName, Pattern, Patterns,
    PlaneQuota, TemplateViolation,
};
pub use self::kinds::issuer::{
    Audience, ExtraClaims, Issuer, IssuerProfile, IssuerStatus, IssuerUrl, LoginSettings,
};
pub use self::kinds::notifier::{
    CommitStatus, Event, EventType, Forge, Notifier, NotifierStatus, Webhook,
};
pub use self::kinds::plane::{
    AdmissionPlugin, AdmissionPlugins, ApiName, AuditPolicy, BackupPolicy, ContainerResources,
    Cron, DefaultAddons, FeatureGate, HIBERNATION_LEASE, Hibernation, Hosted, Images,
    KubernetesSettings, KubernetesVersion, Network, Networks, Plane, PlaneResources,
    RequiredExtension, ResourceAmounts, SleepSchedule, TimeZoneName, VersionError,
};
pub use self::kinds::receiver::{Receiver, ReceiverStatus};
pub use self::kinds::repository::{Repository, RepositoryStatus};
pub use self::kinds::sops_key::{SopsKey, SopsKeyStatus};
pub use self::kinds::{Kind, Spec};
pub use self::object::{API_VERSION, Metadata, Object, ObjectReference};
pub use self::remote::{
    ChartSource, CommitId, GitSource, Location, OciDigest, OciSource, Origin, RefName,
    SourceProblem, SourceStatus, Subscription,
};
pub use self::resource::{Dependency, Registered, Resource};
pub use self::review::{InUse, Review, check_deletion, review};
pub use self::secret_text::SecretText;
pub use self::selector::Selector;
pub use self::table::{Table, cell};
pub use self::validation::{StatusCause, ValidationError, decode};
