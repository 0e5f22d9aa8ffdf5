//! What a run of `towline install` wants, as objects.

use serde_json::{Map, Value};
use towline_api::Namespace;
use towline_runtime::Failure;

use crate::installation::Installation;
use crate::manifests;
use crate::part::Part;

pub trait Installer {
    const PART: Part;

    /// With this run's options over the `earlier` ones. It reads no secret of the cluster's.
    fn objects(
        &self,
        namespace: &Namespace,
        earlier: Option<&Map<String, Value>>,
    ) -> Result<Vec<Value>, Failure>;

    /// For a dry run, with the namespace. With a cluster at hand, its earlier options count.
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
    /// Those of the run before, once it is sure that the user has the rights for this one.
    pub(crate) async fn earlier_options(
        &self,
        installer: &impl Installer,
    ) -> Result<Option<Map<String, Value>>, Failure> {
        let earlier = self.options().await;
        // One who may not read those is told all that they lack.
        let known = earlier.as_ref().ok().and_then(Option::as_ref);
        self.check_permissions(&installer.objects(&self.namespace, known)?).await?;
        earlier
    }
}
