//! Connections to the Services of Apps. The cluster's RBAC says which Services may be published.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use http::{HeaderMap, Method, Request};
use serde::Deserialize;
use towline_api::objects::ServicePort;
use towline_api::{Group, Identity, Status, User};
use towline_kube::{Error, Resource, null_as_default};
use towline_tunnel::{Responder, StreamError, StreamReceiver};

use crate::forward::Forwarder;
use crate::impersonation::may_proxy_service;
use crate::stream::{refuse, splice_to};

/// How often the permission is checked again while a connection is open.
const RECHECK_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct ServiceView {
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    #[serde(default, rename = "clusterIP")]
    cluster_ip: String,
    #[serde(default, deserialize_with = "null_as_default")]
    ports: Vec<Port>,
}

#[derive(Deserialize)]
struct Port {
    port: u16,
    protocol: String,
}

fn not_allowed(ServicePort { namespace, name, .. }: &ServicePort) -> Status {
    Status::forbidden(format!(
        "the cluster has not allowed the Service {namespace}/{name} to be published; to allow it, its owner runs: \
         kubectl -n {namespace} create role towline-app-{name} --verb get --resource services,services/proxy --resource-name {name} && \
         kubectl -n {namespace} create rolebinding towline-app-{name} --role towline-app-{name} --group {}",
        Group::apps()
    ))
}

impl Forwarder {
    /// Returns the address of a Service that the group `towline:apps` may reach.
    async fn service_address(
        &self,
        service: &ServicePort,
        as_apps: &HeaderMap,
    ) -> Result<SocketAddr, Error> {
        let ServicePort { namespace, name, port } = service;
        if !self.policy.allows(&Group::apps()) {
            return Err(Status::forbidden(
                "the cluster's agent publishes no Service, since its --allow-groups lacks apps",
            )
            .into());
        }
        if !may_proxy_service(&self.cluster, as_apps.clone(), service).await? {
            return Err(not_allowed(service).into());
        }
        let path = Resource::built_in("Service").path_of(Some(namespace.as_str()), name.as_str());
        let found = self.cluster.call(Method::GET, &path, as_apps.clone(), None).await?;
        let ServiceView { spec } = ServiceView::deserialize(&found).map_err(Status::bad_gateway)?;
        let unusable = |problem: &str| {
            Status::bad_gateway(format!("the Service {namespace}/{name} {problem}"))
        };
        if !spec.ports.iter().any(|own| own.port == port.get() && own.protocol == "TCP") {
            return Err(unusable(&format!("has no TCP port {port}")).into());
        }
        let ip: IpAddr = spec
            .cluster_ip
            .parse()
            .map_err(|_| unusable("has no cluster IP; publish one that is not headless"))?;
        Ok((ip, port.get()).into())
    }

    /// Joins a stream to a new connection to the Service in its path, for as long as the cluster allows that.
    pub(crate) async fn connect_service(
        &self,
        request: Request<StreamReceiver>,
        responder: Responder,
    ) -> Result<(), StreamError> {
        let service =
            ServicePort::from_stream_path(request.uri().path()).ok_or(StreamError::Reset)?;
        let mut as_apps = HeaderMap::new();
        Identity::new(User::apps(), vec![Group::apps()])
            .impersonate(&mut as_apps)
            .map_err(|_| StreamError::Reset)?;
        let address = match self.service_address(&service, &as_apps).await {
            Ok(address) => address.to_string(),
            Err(Error::Refused(status)) => return refuse(responder, status).await,
            Err(error) => return refuse(responder, Status::bad_gateway(error)).await,
        };
        let receiver = request.into_body();
        let serving = async {
            match &self.egress {
                Some(egress) => egress.splice_through_worker(&address, receiver, responder).await,
                None => splice_to(&address, receiver, responder).await,
            }
        };
        // An outage of the API server cuts nothing.
        let while_allowed = async {
            loop {
                tokio::time::sleep(RECHECK_INTERVAL).await;
                if let Ok(false) = may_proxy_service(&self.cluster, as_apps.clone(), &service).await
                {
                    return Err::<Infallible, _>(StreamError::Reset);
                }
            }
        };
        tokio::select! {
            served = serving => served,
            Err(error) = while_allowed => Err(error),
        }
    }
}
