//! Watching an addon that has been applied: for edits, for changes to what its workloads read, and for readiness.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use serde_json::Value;
use tokio::sync::Notify;
use towline_api::addon::AddonState;
use towline_kube::{Collection, Direct, Reflector, Resource, Sight};
use towline_ready::{End, Finding, Goal, Outcome, Progress, Rules, State};
use towline_runtime::Failure;

use crate::apply::wanted;
use crate::manifest::text;
use crate::marks::{LABEL, Live, Owner};
use crate::want::Want;
use crate::{Addon, Applied, Change, Key};

/// For what no watch shows, such as an autoscaler that is gone.
const RESYNC: Duration = Duration::from_secs(600);
/// Between two looks at readiness.
const JUDGING_INTERVAL: Duration = Duration::from_secs(2);
/// With objects of a kind in more, one watch of all namespaces takes their place.
const NAMESPACES_WATCHED: usize = 4;

/// What the watch saw that the next pass acts on.
#[derive(Default)]
pub(super) struct Observed {
    /// The objects were ready, so the `post-` hooks and the prune that wait for them can follow.
    pub(super) was_ready: bool,
    /// These two hold only Jobs that expire, whose outcome the cluster forgets.
    pub(super) completed_jobs: HashSet<Key>,
    pub(super) failed_jobs: HashSet<Key>,
}

struct Vigil<'a> {
    addon: &'a Addon,
    me: Owner,
    applied: &'a Applied,
    wants: HashMap<&'a Key, &'a Want>,
    drifted: HashSet<&'a Key>,
    /// Those whose readiness is in doubt.
    doubted: RefCell<BTreeSet<&'a Key>>,
    stirred: Notify,
    rules: Rules,
    observed: RefCell<Observed>,
}

impl<'a> Vigil<'a> {
    /// Each with the objects that it is for.
    fn collections(&self) -> Vec<(Collection, Vec<&'a Key>)> {
        let mut kinds: BTreeMap<&Resource, BTreeMap<Option<&str>, Vec<&Key>>> = BTreeMap::new();
        for want in self.wants.values() {
            kinds
                .entry(&want.resource)
                .or_default()
                .entry(want.key.namespace.as_deref())
                .or_default()
                .push(&want.key);
        }
        let mut all = Vec::new();
        for (resource, mut namespaces) in kinds {
            if namespaces.len() > NAMESPACES_WATCHED {
                namespaces = [(None, namespaces.into_values().flatten().collect())].into();
            }
            for (namespace, keys) in namespaces {
                let labels = Some(format!("{LABEL}={}", self.addon.name));
                all.push((
                    Collection {
                        labels,
                        only_metadata: true,
                        ..Collection::of(resource.clone(), namespace)
                    },
                    keys,
                ));
            }
        }
        for key in self.applied.inputs.keys() {
            let resource =
                Resource::built_in(if key.kind == "Secret" { "Secret" } else { "ConfigMap" });
            let named = Collection::of(resource, key.namespace.as_deref())
                .with_field("metadata.name", &key.name);
            all.push((Collection { only_metadata: true, ..named }, vec![key]));
        }
        all
    }

    /// Whether the last pass would not have expected this.
    fn is_news(&self, key: &Key, live: Option<&Live>, is_input: bool) -> bool {
        if is_input {
            return self
                .applied
                .inputs
                .get(key)
                .is_some_and(|version| version.as_ref() != live.map(|live| &live.version));
        }
        let (Some(want), Some(entry)) = (self.wants.get(key), self.applied.inventory.get(key))
        else {
            return false;
        };
        let is_whole = match live.filter(|live| !live.is_deleting) {
            Some(live) => {
                entry.uid.as_ref() == Some(&live.uid)
                    && live.owner == Some(self.me.mark(key))
                    && want.is_met(entry.settled, live)
            }
            None => want.expires(),
        };
        is_whole == self.drifted.contains(key)
    }

    /// Returns once the addon should be applied again.
    async fn watch(&self, way: Direct, collection: Collection, keys: Vec<&'a Key>) {
        let (resource, is_input) = (collection.resource.clone(), collection.fields.is_some());
        let (mut reflector, mut unseen) = (Reflector::new(way, collection), None::<HashSet<&Key>>);
        loop {
            let sights = match reflector.next().await {
                Ok(sights) => sights,
                Err(error) => {
                    tracing::warn!(
                        "addon \"{}\": edits to {} are found only every {RESYNC:?}: {error}",
                        self.addon.name,
                        resource.plural
                    );
                    return std::future::pending().await;
                }
            };
            for sight in sights {
                let (object, is_there) = match &sight {
                    Sight::Listing => {
                        unseen = Some(keys.iter().copied().collect());
                        continue;
                    }
                    Sight::Listed
                        if unseen
                            .take()
                            .into_iter()
                            .flatten()
                            .any(|key| self.is_news(key, None, is_input)) =>
                    {
                        return;
                    }
                    Sight::Listed => continue,
                    Sight::Object(object) => (object, true),
                    Sight::Gone(object) => (object, false),
                };
                let object: Value = serde_json::from_str(object.get()).unwrap_or_default();
                let (namespace, name) = (
                    object["metadata"]["namespace"].as_str().map(str::to_owned),
                    text(&object["metadata"]["name"]).to_owned(),
                );
                let key = Key {
                    group: resource.group.clone(),
                    kind: resource.kind.clone(),
                    namespace,
                    name,
                };
                if self.is_news(&key, is_there.then(|| Live::of(&object)).as_ref(), is_input) {
                    return;
                }
                unseen.as_mut().map(|unseen| unseen.remove(&key));
                if let Some((key, _)) = self.wants.get_key_value(&key).filter(|_| is_there) {
                    self.doubted.borrow_mut().insert(key);
                    self.stirred.notify_one();
                }
            }
        }
    }

    fn note_jobs(&self, findings: &[Finding]) {
        let mut observed = self.observed.borrow_mut();
        for finding in findings.iter().filter(|finding| finding.kind == "Job") {
            let key = Key {
                group: "batch".to_owned(),
                kind: finding.kind.clone(),
                namespace: finding.namespace.clone(),
                name: finding.name.clone(),
            };
            if !self.wants.get(&key).is_some_and(|want| want.expires()) {
                continue;
            }
            if finding.met == Some(true) {
                observed.completed_jobs.insert(key);
            } else if finding.state == Some(State::Failed) {
                observed.failed_jobs.insert(key);
            }
        }
    }

    /// None if none of these objects is waited for.
    async fn wait(
        &self,
        keys: &BTreeSet<&Key>,
        tell: &dyn Fn(AddonState, &str),
    ) -> Option<Result<Outcome, Failure>> {
        let wants =
            keys.iter().map(|key| self.wants[key]).filter(|want| self.applied.waits_for(want));
        let goal = Goal { rules: self.rules.clone(), ..Goal::default() };
        let wanted = wanted(wants, &self.applied.inventory, goal, self.addon.timeout)?;
        let progress = |progress: Progress| {
            self.note_jobs(&progress.objects);
            if let Some(first) = progress.first_unmet() {
                tell(AddonState::Progressing, &first.summary(true));
            }
        };
        let outcome = towline_ready::wait(self.addon.client.clone(), &wanted, progress).await;
        Some(outcome.inspect(|outcome| self.note_jobs(&outcome.last.objects)))
    }

    fn explain(&self, Outcome { end, last }: &Outcome) -> String {
        let chain = std::iter::successors(last.first_unmet(), |finding| finding.causes.first());
        let causes: Vec<String> =
            chain.map(|finding| finding.summary(true)).chain(last.trouble.clone()).collect();
        let unmet = last.objects.iter().filter(|finding| finding.met == Some(false)).skip(1);
        let unmet =
            unmet.filter(|finding| *end != End::Failed || finding.state == Some(State::Failed));
        let all =
            causes.join("; ") + &super::further_errors(unmet.map(|finding| finding.summary(true)));
        match end {
            End::Failed => all,
            _ => format!("not ready within {}: {all}", self.addon.timeout),
        }
    }

    /// Returns once a pass has work to do: recording a Job's completion, or what waited for readiness.
    async fn judge(&self, tell: &dyn Fn(AddonState, &str)) {
        let mut keys: BTreeSet<&Key> = self.wants.keys().copied().collect();
        loop {
            match self.wait(&keys, tell).await {
                Some(Err(failure)) => {
                    tell(AddonState::Failed, &format!("its readiness cannot be told: {failure}"))
                }
                Some(Ok(outcome)) if outcome.end != End::Met => {
                    tell(AddonState::Failed, &self.explain(&outcome));
                    let met = outcome.last.objects.iter().filter(|one| one.met == Some(true));
                    let met: HashSet<_> = met
                        .map(|finding| (&finding.kind, &finding.namespace, &finding.name))
                        .collect();
                    keys.retain(|key| !met.contains(&(&key.kind, &key.namespace, &key.name)));
                }
                _ if self.applied.is_deferred => {
                    self.observed.borrow_mut().was_ready = true;
                    return tell(AddonState::Progressing, "its post- hooks and its prune are next");
                }
                _ => {
                    let count = self.wants.len();
                    tell(
                        AddonState::Ready,
                        &format!("{count} object{}", if count == 1 { "" } else { "s" }),
                    );
                    keys.clear();
                }
            }
            if !self.observed.borrow().completed_jobs.is_empty() {
                return;
            }
            self.stirred.notified().await;
            tokio::time::sleep(JUDGING_INTERVAL).await;
            keys.extend(self.doubted.take());
        }
    }
}

/// Returns once the addon should be applied again. `drifted` are the edits that were left.
pub(super) async fn until_stale(
    addon: &Addon,
    mut applied: Applied,
    drifted: &[Change],
    rules: Rules,
    tell: &dyn Fn(AddonState, &str),
) -> Observed {
    applied.wants.iter_mut().for_each(Want::forget_manifest);
    let vigil = Vigil {
        addon,
        me: Owner::new(&addon.home, &addon.name),
        applied: &applied,
        wants: applied
            .wants
            .iter()
            .filter(|want| want.hook.is_none())
            .map(|want| (&want.key, want))
            .collect(),
        drifted: drifted.iter().map(|change| &change.object).collect(),
        doubted: RefCell::default(),
        stirred: Notify::new(),
        rules,
        observed: RefCell::default(),
    };
    let way = Direct::new(addon.client.clone());
    let mut watches = stream::iter(vigil.collections())
        .map(|(collection, keys)| vigil.watch(way.clone(), collection, keys))
        .buffer_unordered(usize::MAX);
    tokio::select! {
        Some(()) = watches.next() => {}
        () = vigil.judge(tell) => {}
        () = tokio::time::sleep(RESYNC) => {}
    }
    vigil.observed.take()
}
