//! Applying a part's objects and waiting for its pods. A change that fails is undone.

use std::convert::Infallible;
use std::time::Duration;

use http::{HeaderMap, Method, Request, StatusCode};
use jiff::Timestamp;
use serde_json::Value;
use towline_addon::{
    Action, Change, Key, Manifest, Note, Occasion, Release, Rules, without_flag_hint,
};
use towline_api::{Period, printable};
use towline_kube::KindName;
use towline_ready::{Finding, Goal, Outcome, Progress, Wanted, Which};
use towline_runtime::Failure;

use crate::installation::look;
use crate::options::PodOptions;
use crate::{Installation, Part, Tell, items, manifests};

const LOG_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) fn image_of(deployment: &Value) -> Option<&str> {
    deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str()
}

fn serves(deployment: &Value) -> bool {
    ["readyReplicas", "numberReady"]
        .iter()
        .any(|count| deployment["status"][count].as_u64() > Some(0))
}

/// Pods that have failed wait ever longer between tries, so a rerun starts new ones.
pub(crate) fn start_afresh(pod: &mut PodOptions, deployment: Option<&Value>) {
    if deployment.is_some_and(|deployment| !serves(deployment)) {
        pod.restarted_at = Some(format!("{:.0}", Timestamp::now()));
    }
}

impl Installation {
    pub(crate) async fn outcome(
        &self,
        (api_version, kind): (&str, &str),
        which: Which,
        goal: Goal,
        timeout: Period,
        tell: Tell<'_>,
    ) -> Result<Outcome, Failure> {
        let kind = KindName::Exact { api_version: api_version.to_owned(), kind: kind.to_owned() };
        let targets = vec![towline_ready::Target {
            kind,
            namespace: Some(self.namespace.clone()),
            which,
            declared: None,
        }];
        let wanted = Wanted { targets, goal, absences: Vec::new(), stable_for: None, timeout };
        let report = |progress: Progress| {
            let first = progress.first_unmet();
            first.into_iter().for_each(|finding| tell(Note::Waiting(finding.summary(false))));
        };
        towline_ready::wait(self.client.clone(), &wanted, report).await
    }

    pub(crate) async fn wait(
        &self,
        kind: (&str, &str),
        which: Which,
        goal: Goal,
        tell: Tell<'_>,
    ) -> Result<(), Failure> {
        self.outcome(kind, which, goal, self.timeout, tell).await?.into_result(self.timeout)
    }

    /// Its workload as it stands, with whatever holds it up.
    pub(crate) async fn finding(&self) -> Result<Option<Finding>, Failure> {
        let (which, goal) = (
            Which::Named(self.part.name().to_owned()),
            Goal { keep_waiting: true, ..Goal::default() },
        );
        Ok(self
            .outcome(
                ("apps/v1", &self.part.workload().kind),
                which,
                goal,
                Period::from_secs(0),
                &drop,
            )
            .await?
            .last
            .objects
            .into_iter()
            .next())
    }

    /// The last that the newest pod has logged, if it is not ready. Only that says why it has no link, or no address.
    pub(crate) async fn last_words(&self) -> Option<String> {
        let path = format!("/api/v1/namespaces/{}/pods", self.namespace);
        let pods = self
            .client
            .get(&format!("{path}?labelSelector={}", self.part.selector()))
            .await
            .ok()?;
        let is_unready = |pod: &&Value| {
            pod["status"]["containerStatuses"][0]["ready"] == false
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let pod = items(&pods["items"])
            .iter()
            .filter(is_unready)
            .max_by_key(|pod| pod["metadata"]["creationTimestamp"].as_str())?;
        let request =
            Request::get(format!("{path}/{}/log?tailLines=4", pod["metadata"]["name"].as_str()?));
        let answer = self
            .client
            .fetch(request.body(Default::default()).ok()?, LOG_INTERVAL, 1 << 16)
            .await
            .ok()?;
        let log = String::from_utf8_lossy(answer.body());
        // A bad flag's error is followed by advice on `--help`.
        let line =
            log.lines().rfind(|line| line.starts_with("error:")).or(log.lines().next_back())?;
        let is_heading = |word: &&str| {
            word.parse::<Timestamp>().is_ok() || ["INFO", "WARN", "ERROR", "error:"].contains(word)
        };
        let words: Vec<_> = line.split_whitespace().skip_while(is_heading).collect();
        (answer.status().is_success() && !words.is_empty())
            .then(|| printable(&words.join(" "), 1000))
    }

    async fn until_ready(&self, tell: Tell<'_>) -> Result<(), Failure> {
        let (which, goal) = (
            Which::Named(self.part.name().to_owned()),
            Goal { fail_fast: true, ..Goal::default() },
        );
        let says = |words: String| format!("the {} says: {words}", self.part);
        let listen = async {
            loop {
                tokio::time::sleep(LOG_INTERVAL).await;
                self.last_words()
                    .await
                    .into_iter()
                    .for_each(|words| tell(Note::Waiting(says(words))));
            }
        };
        let kind = self.part.workload().kind;
        let waited = tokio::select! {
            waited = self.wait(("apps/v1", &kind), which, goal, tell) => waited,
            never = listen => match never as Infallible {},
        };
        let Err(mut failure) = waited else { return Ok(()) };
        if let Some(words) = self.last_words().await {
            failure.message = format!("{}; {}", failure.message, says(words));
        }
        Err(failure)
    }

    /// It is no part of the addon, since it holds the inventory, and perhaps the user's own objects.
    async fn make_namespace(&self, tell: Tell<'_>) -> Result<(), Failure> {
        match look(&self.client, &format!("/api/v1/namespaces/{}", self.namespace)).await {
            Ok(None) => {}
            Err(error) if !error.is_status(StatusCode::FORBIDDEN) => return Err(error.into()),
            _ => return Ok(()),
        }
        let namespace = manifests::namespace(self.part, &self.namespace);
        match self
            .client
            .call(Method::POST, "/api/v1/namespaces", HeaderMap::new(), Some(&namespace))
            .await
        {
            Err(error) if !error.is_status(StatusCode::CONFLICT) => return Err(error.into()),
            _ => tell(Note::Change(Change {
                object: Key { namespace: None, ..Manifest::from(namespace).key("") },
                action: Action::Created,
                reason: None,
            })),
        }
        Ok(())
    }

    /// `before` is its workload, if it had one.
    pub(crate) async fn roll_out(
        &self,
        mut objects: Vec<Value>,
        before: Option<&Value>,
        adopt: bool,
        tell: Tell<'_>,
    ) -> Result<(), Failure> {
        self.check_adoption(before, &objects).await?;
        towline_kube::openshift::leave_ids_to_cluster(&self.client, &mut objects).await?;
        self.make_namespace(tell).await?;
        let (addon, rules) = (self.addon(), Rules { adopt, ..Rules::default() });
        let is_new_image = before.and_then(image_of) != objects.iter().find_map(image_of);
        let manifests = objects.into_iter().map(Manifest::from).collect();
        let release = Release::new(manifests, self.namespace.clone(), Occasion::Apply);
        let earlier = addon
            .history(tell)
            .await?
            .pop()
            .map(|revision| revision.number)
            .filter(|_| before.is_some_and(serves));
        let (is_changed, result) = match addon.apply(&release, &rules, tell).await {
            Ok(applied) => (Some(applied.revision) != earlier, self.until_ready(tell).await),
            Err(failure) => (
                addon
                    .history(tell)
                    .await
                    .is_ok_and(|all| all.last().map(|last| last.number) != earlier),
                Err(without_flag_hint(failure, &["--adopt"])),
            ),
        };
        let Err(mut failure) = result else { return Ok(()) };
        let has_no_image =
            ["ErrImage", "ImagePull", "InvalidImageName", "StartError", "RunContainerError"]
                .iter()
                .any(|reason| {
                    failure
                        .excerpt
                        .iter()
                        .chain([&failure.message])
                        .any(|line| line.contains(reason))
                });
        let mut rest = Vec::new();
        if has_no_image {
            rest.push("check --image and --image-pull-secret".to_owned());
        }
        match earlier.filter(|_| is_changed) {
            // A newer hub that has started may have changed its database's format.
            Some(_) if self.part == Part::Hub && is_new_image && !has_no_image => {
                rest.push(
                    "the change is not undone, since the new image may have upgraded the database"
                        .to_owned(),
                );
            }
            Some(number) => {
                let undo = async {
                    addon.apply(&addon.earlier(Some(number), tell).await?, &rules, tell).await?;
                    self.until_ready(tell).await
                };
                rest.push(match undo.await {
                    Ok(()) => {
                        format!("the change is undone, and the {} serves as before", self.part)
                    }
                    Err(second) => format!("undoing the change failed too: {second}"),
                });
            }
            None if before.is_none() => {
                rest.push("a rerun keeps these options, unless --unset drops one".to_owned())
            }
            None => {}
        }
        failure.message = [failure.message].into_iter().chain(rest).collect::<Vec<_>>().join("; ");
        Err(failure)
    }
}
