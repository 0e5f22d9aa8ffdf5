//! Starts and stops a plane's components, and applies its addons.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::Value;
use towline_api::objects::{KubernetesSettings, KubernetesVersion};
use towline_api::v1::{FlowKind, Phase};
use towline_kube::{Api, object_meta};

use crate::addons;
use crate::config::{Component, ControlPlaneConfig};
use crate::error::StepError;
use crate::flow::{Reporter, StepRunner};
use crate::hosted::HostedProvider;
use crate::keys::Keys;
use crate::provider::{ExpectedData, Provider};
use crate::run::FlowRun;
use crate::state::{Plane, PlanePhase};
use crate::step::StepKind;

/// An agent that has no link by then gets a new token.
const ENROLMENT_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a forced deletion tries to stop each component.
const FORCED_STOP_TIMEOUT: Duration = Duration::from_secs(20);

fn unprepared() -> StepError {
    StepError::permanent("it has lost its ports or its keys; run: towline plane reconcile")
}

/// Moves the API server's own reason for refusing its flags into a failed trial's message. If it gave none, it
/// started and did not become ready, which is what a feature does without its API.
fn explain_trial(error: StepError, settings: &KubernetesSettings) -> StepError {
    let StepError::Permanent(cause, details) = error else { return error };
    let reason =
        details.iter().rev().find_map(|line| Some(line.split_once(r#""command failed" err="#)?.1));
    match reason {
        Some(reason) => StepError::permanent(format!(
            "the API server refuses them: {}",
            reason.replace('\\', "")
        )),
        None if settings.feature_gates.values().any(|is_on| *is_on)
            && !cause.contains("feature gate") =>
        {
            StepError::Permanent(
                format!(
                    "{cause}; if a feature gate has an API of its own, add that to runtimeConfig"
                ),
                details,
            )
        }
        None => StepError::Permanent(cause, details),
    }
}

impl FlowRun<'_> {
    async fn with_provider<T>(
        &self,
        call: impl AsyncFnOnce(&dyn Provider, &Plane) -> Result<T, StepError>,
    ) -> Result<T, StepError> {
        let plane = self.plane();
        match &plane.spec.hosted {
            Some(host) => {
                call(&HostedProvider { hub: self.hub, context: self.context, host }, &plane).await
            }
            None => call(self.context.local.as_ref().map_err(StepError::permanent)?, &plane).await,
        }
    }

    fn has_unfinished(&self, step_kind: StepKind) -> bool {
        let plane = self.plane.borrow();
        let mut steps = plane.status.running().into_iter().flat_map(|flow| &flow.steps);
        steps.any(|step| step_kind.matches(step) && step.state != Phase::Done)
    }

    /// Returns the version to run. It changes only in a flow that brings the plane to its spec.
    async fn version(&self) -> Result<KubernetesVersion, StepError> {
        let plane = self.plane();
        let keeps_version = match self.kind {
            FlowKind::Restore => self.with_step(StepKind::Switch, |step| step.state != Phase::Done),
            FlowKind::Backup | FlowKind::Hibernate | FlowKind::Rotate => true,
            _ => self.has_unfinished(StepKind::Trial),
        };
        let wanted = plane.same_version().filter(|_| keeps_version).or(plane.wanted_version());
        let version =
            self.context.version(&plane.spec, wanted).await.map_err(StepError::permanent)?;
        plane
            .status
            .version
            .map_or(Ok(()), |last| last.check_upgrade(version))
            .map_err(StepError::permanent)?;
        Ok(version)
    }

    pub(super) async fn config(&self) -> Result<ControlPlaneConfig, StepError> {
        let version = self.version().await?;
        let (token, _) = self.secrets.borrow().join.clone().ok_or_else(unprepared)?;
        self.with_provider(async |provider, plane| {
            let mut config = provider
                .config(plane, version, plane.status.ports.ok_or_else(unprepared)?, token)
                .await?;
            config.hosts = plane.status.addresses.clone();
            config
                .hosts
                .extend(plane.status.load_balancer_addresses.iter().map(ToString::to_string));
            config.hosts.extend(plane.spec.dns_name.iter().map(ToString::to_string));
            Ok(config)
        })
        .await
    }

    pub(crate) async fn prepare(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        self.version().await?;
        let is_restore = self.kind == FlowKind::Restore;
        let has_loaded =
            is_restore && self.with_step(StepKind::Load, |step| step.state == Phase::Done);
        if is_restore && !has_loaded {
            self.forget_lost_members().await?;
        }
        let data = match self.plane().status.phase {
            PlanePhase::New if !has_loaded => ExpectedData::Nothing,
            _ if is_restore => ExpectedData::Optional,
            _ => ExpectedData::Required,
        };
        let ports = self
            .with_provider(async |provider, plane| provider.prepare(plane, data, reporter).await)
            .await?;
        self.update(|status| status.ports = Some(ports));
        let has_step = self
            .plane()
            .status
            .running()
            .is_some_and(|flow| flow.steps.iter().any(|step| StepKind::Address.matches(step)));
        if has_step { Ok(()) } else { self.find_addresses(reporter).await }
    }

    pub(crate) async fn find_addresses(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        let addresses = self
            .with_provider(async |provider, plane| provider.addresses(plane, reporter).await)
            .await?;
        self.update(|status| {
            // Clearing `applied` makes a reconciliation give the new addresses to kube-proxy and the
            // extensions.
            if std::mem::replace(&mut status.addresses, addresses) != status.addresses {
                status.applied = None;
            }
        });
        Ok(())
    }

    /// Ensures that the plane has a join token and certificates. Certificates are kept until a third of their
    /// lifetime is left, so that no component restarts needlessly.
    pub(crate) async fn issue_certificates(&self) -> Result<(), StepError> {
        let now = Timestamp::now();
        let plane = self.plane();
        let may_link = plane.spec.hosted.is_some()
            || self.context.local.as_ref().is_ok_and(|local| local.has_agent(&plane));
        let has_usable_token = self.secrets.borrow().join.as_ref().is_some_and(|(_, created)| {
            self.hub.is_linked() || may_link && now < *created + ENROLMENT_TIMEOUT
        });
        if !has_usable_token {
            let token = self.hub.enrol().await?;
            self.secrets.borrow_mut().join = Some((token, now));
        }
        let config = self.config().await?;
        let secrets = &mut *self.secrets.borrow_mut();
        let ttl = self.context.certificate_ttl;
        let keys = match &mut secrets.keys {
            Some(keys) => keys,
            none => none.insert(Keys::generate()?),
        };
        if secrets.hosts != config.all_hosts()
            || self.update(|status| status.renew_at.is_none_or(|at| at <= now))
        {
            secrets.certificates = config.certificates(keys, ttl)?;
            secrets.hosts = config.all_hosts();
            self.update(|status| status.renew_at = Some(now + ttl.duration() * 2 / 3));
        }
        Ok(())
    }

    /// Tries the spec's settings and version on a throwaway control plane, and then lets the plane have them.
    pub(crate) async fn try_settings(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        let plane = self.plane();
        let version = self.context.version(&plane.spec, plane.wanted_version()).await;
        let config = ControlPlaneConfig {
            version: version.map_err(StepError::permanent)?,
            settings: plane.spec.kubernetes,
            ..self.config().await?
        };
        self.with_provider(async |provider, plane| {
            provider.try_settings(plane, &config, reporter).await
        })
        .await
        .map_err(|error| explain_trial(error, &config.settings))?;
        self.update(|status| status.settings = config.settings);
        Ok(())
    }

    pub(super) fn files(
        &self,
        component: Component,
        config: &ControlPlaneConfig,
    ) -> Result<BTreeMap<String, String>, StepError> {
        let secrets = self.secrets.borrow();
        Ok(config.files(
            component,
            secrets.keys.as_ref().ok_or_else(unprepared)?,
            &secrets.certificates,
        ))
    }

    pub(crate) async fn start(
        &self,
        component: Component,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let config = self.config().await?;
        let files = self.files(component, &config)?;
        self.with_provider(async |provider, plane| {
            provider.start(plane, component, &config, files, reporter).await
        })
        .await?;
        if component == Component::Api {
            let wanted = self.plane().spec.kubernetes;
            self.update(|status| {
                status.version = Some(config.version);
                status.is_api_stale = false;
                status.awaits_settings &= config.settings != wanted;
            });
        }
        Ok(())
    }

    pub(crate) async fn wait_for_tunnel(&self) -> Result<(), StepError> {
        self.hub.probe().await?;
        if self.kind == FlowKind::Create {
            self.update(|status| status.phase = PlanePhase::Running);
            return Ok(());
        }
        self.clear_alarm().await
    }

    /// Clears etcd's NOSPACE alarm. No health check runs during a flow, and later steps may have to write.
    async fn clear_alarm(&self) -> Result<(), StepError> {
        let etcd = self.etcd()?;
        let is_full = etcd.space().await?.has_alarm() && etcd.reclaim_space().await?.has_alarm();
        // On waking, a hosted plane's agent must write its identity. With etcd full, it would never link.
        if is_full && self.kind == FlowKind::Hibernate {
            return Err(crate::etcd::Error::Full.into());
        }
        Ok(())
    }

    pub(crate) async fn ensure_running(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        self.prepare(reporter).await?;
        self.issue_certificates().await?;
        self.save().await?;
        self.start(Component::Etcd, reporter).await?;
        self.start(Component::Api, reporter).await?;
        self.hub.probe().await?;
        self.clear_alarm().await?;
        self.start(Component::Controllers, reporter).await
    }

    /// Runs `work`. In a forced deletion, a failure or a timeout is logged and ignored.
    async fn unless_forced(
        &self,
        work: impl Future<Output = Result<(), StepError>>,
    ) -> Result<(), StepError> {
        if self.kind != FlowKind::Delete || !self.plane().desired.force {
            return work.await;
        }
        if !matches!(tokio::time::timeout(FORCED_STOP_TIMEOUT, work).await, Ok(Ok(()))) {
            tracing::warn!("some of plane \"{}\" is left where it ran", self.plane().name);
        }
        Ok(())
    }

    pub(crate) async fn stop(
        &self,
        component: Component,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        if component == Component::Api {
            // Forget the token first: it is spent, and the identity that it gave is removed with the agent.
            self.secrets.borrow_mut().join = None;
            self.save().await?;
        }
        self.unless_forced(self.with_provider(async |provider, plane| {
            provider.stop(plane, component, reporter).await
        }))
        .await?;
        if component == Component::Api {
            self.hub.revoke().await?;
        }
        Ok(())
    }

    pub(crate) async fn erase(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        self.unless_forced(
            self.with_provider(async |provider, plane| provider.erase(plane, reporter).await),
        )
        .await
    }

    async fn apply(
        &self,
        name: &str,
        objects: Vec<Value>,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        addons::apply(&self.addon(name).await?, objects, reporter).await
    }

    pub(crate) async fn apply_kube_proxy(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        let Plane { spec, status, .. } = self.plane();
        let server = status.server(&spec).unwrap_or_else(|| "https://127.0.0.1".to_owned());
        self.apply(
            "kube-proxy",
            addons::kube_proxy(&spec, status.version.ok_or_else(unprepared)?, &server)?,
            reporter,
        )
        .await
    }

    pub(crate) async fn apply_dns(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        let Plane { name, spec, status, .. } = self.plane();
        let address = status.advertised().unwrap_or(Ipv4Addr::LOCALHOST);
        let ports = status.ports.ok_or_else(unprepared)?;
        self.apply("coredns", addons::dns(&spec, SocketAddrV4::new(address, ports.api))?, reporter)
            .await?;
        // The controller manager would make this account too, a second or two after the first pod might need it.
        let client = self.hub.client(&name).await?;
        let api = Api::<ServiceAccount>::namespaced(&client, "default");
        let account =
            ServiceAccount { metadata: object_meta(None, "default"), ..Default::default() };
        match api.create(&account).await {
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => {
                Err(StepError::transient(error))
            }
            // A full etcd refuses the write before it finds that the account exists.
            Err(error) if !error.is_status(StatusCode::CONFLICT) => {
                if matches!(api.exists("default").await, Ok(true)) {
                    Ok(())
                } else {
                    Err(error.into())
                }
            }
            _ => Ok(()),
        }
    }
}
