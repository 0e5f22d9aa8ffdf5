//! Renders the objects that a run of `towline install` applies.

use serde_json::{Map, Value};
use towline_api::Namespace;
use towline_runtime::Failure;

use crate::installation::Installation;
use crate::manifests;
use crate::part::Part;

/// One run of `towline install` for some part, seen as the objects that it would apply.
pub trait Installer {
    /// The part that this installs.
    const PART: Part;

    /// Builds the objects from this run's options, merged over the `earlier` ones. It reads no Secret from
    /// the cluster.
    fn objects(
        &self,
        namespace: &Namespace,
        earlier: Option<&Map<String, Value>>,
    ) -> Result<Vec<Value>, Failure>;

    /// Builds the objects for a dry run, starting with the Namespace. If an installation was `found`, its
    /// namespace and stored options are used.
    fn render(
        &self,
        namespace: Option<Namespace>,
        found: Option<&Installation>,
    ) -> impl Future<Output = Result<Vec<Value>, Failure>> {
        async move {
            let (namespace, earlier) = match found {
                Some(found) => (found.namespace.clone(), found.options().await?),
                None => (namespace.unwrap_or_else(|| Self::PART.default_namespace()), None),
            };
            let mut objects = self.objects(&namespace, earlier.as_ref())?;
            if let Some(found) = found {
                towline_kube::openshift::remove_fixed_ids(&found.client, &mut objects).await?;
            }
            Ok([manifests::namespace(Self::PART, &namespace)].into_iter().chain(objects).collect())
        }
    }
}

impl Installation {
    /// Returns the options of the previous run, after checking that the user has the permissions for this
    /// one.
    pub(crate) async fn earlier_options(
        &self,
        installer: &impl Installer,
    ) -> Result<Option<Map<String, Value>>, Failure> {
        let earlier = self.options().await;
        // A failure to read the options is reported last, so that the user sees every missing permission.
        let known = earlier.as_ref().ok().and_then(Option::as_ref);
        self.check_permissions(&installer.objects(&self.namespace, known)?).await?;
        earlier
    }
}
