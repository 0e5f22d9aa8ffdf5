//! Starting and stopping a plane's parts, and giving it its addons.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use serde_json::Value;
use towline_addon::Addon;
use towline_api::objects::KubernetesVersion;
use towline_api::v1::{FlowKind, Progress};

use crate::flow::{Tell, Work};
use crate::graphs::Task;
use crate::hosted::Hosted;
use crate::provider::{Data, Provider};
use crate::{Blueprint, Keys, Part, Plane, Run, Setback, Stage, addons};

/// An agent that has no link by then gets a new token.
const ENROLMENT_TIME: Duration = Duration::from_secs(600);
/// How long a forced deletion tries each part.
const FORCED_PATIENCE: Duration = Duration::from_secs(20);

fn unprepared() -> Setback {
    Setback::stop("it has lost its ports or its keys; run: towline plane reconcile")
}

impl Run<'_> {
    async fn provide<T>(
        &self,
        call: impl AsyncFnOnce(&dyn Provider, &Plane) -> Result<T, Setback>,
    ) -> Result<T, Setback> {
        let plane = self.plane();
        match &plane.spec.hosted {
            Some(place) => {
                call(&Hosted { fleet: self.fleet, yard: self.yard, place }, &plane).await
            }
            None => call(self.yard.local.as_ref().map_err(Setback::stop)?, &plane).await,
        }
    }

    /// Only a flow that is meant to bring the plane to its spec changes its version.
    async fn version(&self) -> Result<KubernetesVersion, Setback> {
        let plane = self.plane();
        let keeps = match self.kind {
            FlowKind::Restore => self.with_step(Task::Switch, |step| step.state != Progress::Done),
            other => matches!(other, FlowKind::Backup | FlowKind::Hibernate),
        };
        let wanted = plane.same_version().filter(|_| keeps).or(plane.wanted_version());
        let version = self.yard.version(&plane.spec, wanted).await.map_err(Setback::stop)?;
        plane
            .status
            .version
            .map_or(Ok(()), |last| last.check_step(version))
            .map_err(Setback::stop)?;
        Ok(version)
    }

    async fn blueprint(&self) -> Result<Blueprint, Setback> {
        let (version, (token, _)) =
            (self.version().await?, self.secrets.borrow().join.clone().ok_or_else(unprepared)?);
        self.provide(async |provider, plane| {
            let mut blueprint = provider.blueprint(
                plane,
                version,
                plane.status.ports.ok_or_else(unprepared)?,
                token,
            );
            blueprint.hosts = plane.status.addresses.clone();
            blueprint.hosts.extend(plane.status.balancer.iter().map(ToString::to_string));
            blueprint.hosts.extend(plane.spec.dns_name.iter().map(ToString::to_string));
            Ok(blueprint)
        })
        .await
    }

    pub(crate) async fn prepare(&self, tell: Tell<'_>) -> Result<(), Setback> {
        self.version().await?;
        let is_restore = self.kind == FlowKind::Restore;
        let has_loaded =
            is_restore && self.with_step(Task::Load, |step| step.state == Progress::Done);
        let data = match self.plane().status.stage {
            Stage::New if !has_loaded => Data::Nothing,
            _ if is_restore => Data::Perhaps,
            _ => Data::Needed,
        };
        let ports =
            self.provide(async |provider, plane| provider.prepare(plane, data, tell).await).await?;
        self.update(|status| status.ports = Some(ports));
        let has_step =
            self.plane().status.running().is_some_and(|flow| {
                flow.steps.iter().any(|step| step.name == Task::Address.name())
            });
        if has_step { Ok(()) } else { self.find_addresses(tell).await }
    }

    pub(crate) async fn find_addresses(&self, tell: Tell<'_>) -> Result<(), Setback> {
        let addresses =
            self.provide(async |provider, plane| provider.addresses(plane, tell).await).await?;
        self.update(|status| {
            // kube-proxy and the extensions are then told too.
            if std::mem::replace(&mut status.addresses, addresses) != status.addresses {
                status.applied = None;
            }
        });
        Ok(())
    }

    /// They stay as they are until a third of their life is left, so that no part restarts without need.
    pub(crate) async fn issue_certificates(&self) -> Result<(), Setback> {
        let now = Timestamp::now();
        let plane = self.plane();
        let may_link = plane.spec.hosted.is_some()
            || self.yard.local.as_ref().is_ok_and(|local| local.has_agent(&plane));
        let is_good = self.secrets.borrow().join.as_ref().is_some_and(|(_, made)| {
            self.fleet.is_linked() || may_link && now < *made + ENROLMENT_TIME
        });
        if !is_good {
            let token = self.fleet.enrol().await?;
            self.secrets.borrow_mut().join = Some((token, now));
        }
        let blueprint = self.blueprint().await?;
        let (secrets, ttl) = (&mut *self.secrets.borrow_mut(), self.yard.certificate_ttl);
        let keys = match &mut secrets.keys {
            Some(keys) => keys,
            none => none.insert(Keys::generate()?),
        };
        if secrets.hosts != blueprint.all_hosts()
            || self.update(|status| status.renew_at.is_none_or(|at| at <= now))
        {
            (secrets.certificates, secrets.hosts) =
                (blueprint.certificates(keys, ttl)?, blueprint.all_hosts());
            self.update(|status| status.renew_at = Some(now + ttl.duration() * 2 / 3));
        }
        Ok(())
    }

    pub(crate) async fn start(&self, part: Part, tell: Tell<'_>) -> Result<(), Setback> {
        let (blueprint, secrets) = (self.blueprint().await?, self.secrets.borrow().clone());
        let files = blueprint.files(
            part,
            secrets.keys.as_ref().ok_or_else(unprepared)?,
            &secrets.certificates,
        );
        self.provide(async |provider, plane| {
            provider.start(plane, part, (&blueprint, files), tell).await
        })
        .await?;
        if part == Part::Api {
            self.update(|status| {
                (status.version, status.is_api_stale) = (Some(blueprint.version), false)
            });
        }
        Ok(())
    }

    pub(crate) async fn wait_for_tunnel(&self) -> Result<(), Setback> {
        self.fleet.probe().await?;
        if self.kind == FlowKind::Create {
            self.update(|status| status.stage = Stage::Awake);
            return Ok(());
        }
        self.clear_alarm().await
    }

    /// No checkup runs during a flow, whose later steps may have to write.
    async fn clear_alarm(&self) -> Result<(), Setback> {
        let etcd = self.etcd()?;
        let is_full = etcd.space().await?.has_alarm() && etcd.make_room().await?.has_alarm();
        // A hosted plane's agent writes its identity when it wakes, and would then never link.
        if is_full && self.kind == FlowKind::Hibernate {
            return Err(crate::etcd::Error::Full.into());
        }
        Ok(())
    }

    pub(crate) async fn revive(&self, tell: Tell<'_>) -> Result<(), Setback> {
        self.prepare(tell).await?;
        self.issue_certificates().await?;
        self.save().await?;
        self.start(Part::Etcd, tell).await?;
        self.start(Part::Api, tell).await?;
        self.fleet.probe().await?;
        self.clear_alarm().await?;
        self.start(Part::Controllers, tell).await
    }

    /// A forced deletion goes on without what it cannot reach.
    async fn unless_forced(
        &self,
        work: impl Future<Output = Result<(), Setback>>,
    ) -> Result<(), Setback> {
        if self.kind != FlowKind::Delete || !self.plane().wishes.force {
            return work.await;
        }
        if !matches!(tokio::time::timeout(FORCED_PATIENCE, work).await, Ok(Ok(()))) {
            tracing::warn!("some of plane \"{}\" is left where it ran", self.plane().name);
        }
        Ok(())
    }

    pub(crate) async fn stop(&self, part: Part, tell: Tell<'_>) -> Result<(), Setback> {
        if part == Part::Api {
            // Stored first: the token is spent, and the identity that it bought goes with the agent.
            self.secrets.borrow_mut().join = None;
            self.save().await?;
        }
        self.unless_forced(
            self.provide(async |provider, plane| provider.stop(plane, part, tell).await),
        )
        .await?;
        if part == Part::Api {
            self.fleet.revoke().await?;
        }
        Ok(())
    }

    pub(crate) async fn erase(&self, tell: Tell<'_>) -> Result<(), Setback> {
        self.unless_forced(self.provide(async |provider, plane| provider.erase(plane, tell).await))
            .await
    }

    async fn apply(&self, name: &str, objects: Vec<Value>, tell: Tell<'_>) -> Result<(), Setback> {
        let (name, home) = (
            name.parse().map_err(Setback::stop)?,
            towline_addon::INVENTORY_NAMESPACE.parse().map_err(Setback::stop)?,
        );
        let addon = Addon {
            client: self.fleet.client(&self.plane().name).await?,
            name,
            home,
            timeout: self.yard.step_timeout,
        };
        addons::apply(&addon, objects, tell).await
    }

    pub(crate) async fn apply_kube_proxy(&self, tell: Tell<'_>) -> Result<(), Setback> {
        let Plane { spec, status, .. } = self.plane();
        let server = status.server(&spec).unwrap_or_else(|| "https://127.0.0.1".to_owned());
        self.apply(
            "kube-proxy",
            addons::kube_proxy(&spec, status.version.ok_or_else(unprepared)?, &server)?,
            tell,
        )
        .await
    }

    pub(crate) async fn apply_dns(&self, tell: Tell<'_>) -> Result<(), Setback> {
        let Plane { name, spec, status, .. } = self.plane();
        let (address, ports) = (
            status.advertised().unwrap_or(Ipv4Addr::LOCALHOST),
            status.ports.ok_or_else(unprepared)?,
        );
        self.apply("coredns", addons::dns(&spec, SocketAddrV4::new(address, ports.api))?, tell)
            .await?;
        let (client, path) =
            (self.fleet.client(&name).await?, "/api/v1/namespaces/default/serviceaccounts");
        match client
            .call(Method::POST, path, HeaderMap::new(), Some(&addons::default_account()))
            .await
        {
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => Err(Setback::passing(error)),
            // A full etcd refuses the write before it finds that the account exists.
            Err(error) if !error.is_status(StatusCode::CONFLICT) => {
                client.get(&format!("{path}/default")).await.map(drop).map_err(|_| error.into())
            }
            _ => Ok(()),
        }
    }
}
