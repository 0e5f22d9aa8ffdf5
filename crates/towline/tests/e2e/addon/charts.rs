//! Charts applied by towline, compared with the same charts installed by the real Helm.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;
use towline_testkit::{Cluster, Hub, Run};

use super::fleet::{addon, roll_out, wait_until_shown};
use super::{space, with};
use crate::access::{apply, assert_fails};
use crate::space::Space;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        an_install_and_an_upgrade_give_the_objects_that_helm_gives,
        an_unchanged_chart_makes_no_revision,
        crds_may_exist_already_or_be_shared_by_two_addons,
        moving_in_from_helm_changes_no_secret_and_no_pod_template,
        two_first_applies_at_once_agree_on_the_password,
        a_fleet_renders_a_chart_for_each_cluster_and_its_passwords_stay,
        a_chart_that_fails_on_a_fleet_says_why,
    ],
}

const PASSWORD: &str = r#"
{{- $earlier := lookup "v1" "Secret" .Release.Namespace "login" }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data:
  password: {{ dig "data" "password" (randAlphaNum 16 | b64enc) $earlier }}
{{- if not (lookup "v1" "Secret" .Release.Namespace "once") }}
---
apiVersion: v1
kind: Secret
metadata: {name: once, annotations: {helm.sh/hook: pre-install}}
stringData: {password: {{ randAlphaNum 16 }}}
{{- end }}
"#;

/// A template that generates a new password in every render.
const RANDOM_PASSWORD: (&str, &str) = (
    "templates/sloppy.yaml",
    "{apiVersion: v1, kind: Secret, metadata: {name: sloppy}, stringData: {key: {{ randAlpha 9 }} } }",
);

const VIEW: &str = r#"
{{- $served := .Capabilities.APIVersions }}
apiVersion: v1
kind: ConfigMap
metadata: {name: view}
data:
  release: "{{ .Release.Revision }} {{ .Release.IsInstall }} {{ .Release.IsUpgrade }}"
  numbers: "{{ .Values.build }} {{ kindOf .Values.build }} {{ kindOf .Values.size }}"
  word: "{{ .Values.word }}"
  version: "{{ .Capabilities.KubeVersion.Version }}"
  removed: "{{ $served.Has "batch/v1beta1" }}"
  served: "{{ $served.Has "apps/v1/Deployment" }} {{ $served.Has "autoscaling/v2" }}"
  own: "{{ $served.Has "GROUP/v1" }} {{ $served.Has "GROUP/v1/Gadget" }} {{ $served.Has "off.GROUP/v1" }}"
  gadgets: "{{ lookup "GROUP/v1" "Gadget" "none" "" | dig "items" list | len }}"
---
apiVersion: GROUP/v1
kind: Gadget
metadata: {name: one}
---
apiVersion: v1
kind: Pod
metadata:
  name: check-{{ randAlpha 8 | lower }}
  annotations: {helm.sh/hook: test}
spec: {containers: [{name: check, image: none}]}
"#;

/// Writes a chart whose CRD is in the space's own API group. One subchart has the same CRD, and a disabled
/// subchart has a different CRD.
fn chart(space: &Space<'_>, more: &[(&str, &str)]) -> Result<TempDir> {
    let definition = space.definition(&[("v1", true)]).to_string();
    let group = space.group();
    let head = |name: &str| format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n");
    let dependencies = "dependencies: [{name: twin, version: 1.0.0}, {name: unused, version: 1.0.0, condition: unused.enabled}]";
    let files = [
        ("Chart.yaml", head("shop") + dependencies),
        ("values.yaml", "{build: 1, size: 2, word: plain, unused: {enabled: false}}".to_owned()),
        ("crds/gadget.yaml", definition.clone()),
        ("charts/twin/Chart.yaml", head("twin")),
        ("charts/twin/crds/gadget.yaml", definition.clone()),
        ("charts/unused/Chart.yaml", head("unused")),
        ("charts/unused/crds/gadget.yaml", definition.replace(&group, &format!("off.{group}"))),
        ("templates/password.yaml", PASSWORD.to_owned()),
        ("templates/view.yaml", VIEW.replace("GROUP", &group)),
    ];
    let folder = tempfile::tempdir()?;
    for (name, text) in
        files.into_iter().chain(more.iter().map(|(name, text)| (*name, text.to_string())))
    {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap())?;
        std::fs::write(path, text)?;
    }
    Ok(folder)
}

impl Space<'_> {
    /// Helm renders as soon as a chart's CRDs are established, and fails if discovery does not list them yet.
    fn helm_install(&self, chart: &Path) -> Result<String> {
        towline_testkit::eventually("helm has installed the chart", || {
            self.helm("install", chart, "")
        })
    }

    fn helm(&self, verb: &str, chart: &Path, flags: &str) -> Result<String> {
        let mut helm = self.via.command("helm");
        helm.args([verb, &self.name, "-n", &self.name])
            .arg(chart)
            .args(flags.split_whitespace())
            .ok()
    }

    fn chart(&self, arguments: &str, chart: &Path) -> Result<String> {
        self.addon(&format!("{arguments} -f")).arg(chart).ok()
    }

    fn passwords(&self) -> Result<[Value; 2]> {
        let password = |name| anyhow::Ok(self.get(name)?["data"]["password"].take());
        let passwords = [password("secret/login")?, password("secret/once")?];
        assert!(passwords.iter().all(Value::is_string));
        Ok(passwords)
    }

    fn view(&self) -> Result<Value> {
        Ok(self.get("configmap/view")?["data"].take())
    }
}

fn an_install_and_an_upgrade_give_the_objects_that_helm_gives(world: &World) -> Result<()> {
    let ours = space(world)?;
    let helms = space(world)?;
    let chart = chart(&ours, &[])?;
    let chart = chart.path();
    let diff = ours.addon("diff -f").arg(chart).run()?;
    assert_says(&diff.stdout, "own: true true false");
    assert!(!ours.has(&format!("crd/gadgets.{}", ours.group()))?);

    ours.chart("apply --set build=20300101", chart)?;
    helms.helm("install", chart, "--set build=20300101")?;
    assert_eq!(ours.view()?, helms.view()?);
    assert_eq!(ours.view()?["numbers"], "20300101 int64 float64");
    let passwords = ours.passwords()?;

    for flags in ["--set word=second", "--set-string build=007 --set-json size=3"] {
        ours.chart(&format!("apply {flags}"), chart)?;
        helms.helm("upgrade", chart, flags)?;
        assert_eq!(ours.view()?, helms.view()?);
        assert_eq!(ours.passwords()?, passwords);
    }
    assert_eq!(ours.view()?["release"], "3 false true");
    assert!(!ours.has(&format!("crd/gadgets.off.{}", ours.group()))?);
    ours.addon("delete").ok()?;
    assert!(!ours.has("secret/once")?);
    Ok(())
}

fn an_unchanged_chart_makes_no_revision(world: &World) -> Result<()> {
    let space = space(world)?;
    let chart =
        chart(&space, &[("templates/password.yaml", PASSWORD.split("{{- if").next().unwrap())])?;
    for (flags, revision) in [("", 1), ("--set word=second", 2)] {
        space.chart(&format!("apply {flags}"), chart.path())?;
        let stored = space.inventory_secrets()?;
        assert_eq!(space.chart(&format!("diff {flags}"), chart.path())?, "");
        let output = space.chart(&format!("apply {flags}"), chart.path())?;
        assert_says(&output, &format!("at revision {revision}: 4 unchanged"));
        assert_eq!(space.inventory_secrets()?, stored);
    }
    Ok(())
}

fn crds_may_exist_already_or_be_shared_by_two_addons(world: &World) -> Result<()> {
    let first = space(world)?;
    let second = space(world)?;
    let chart = chart(&first, &[])?;
    let definition = format!("crd/gadgets.{}", first.group());
    first.chart("apply", chart.path())?;
    let made = first.get(&definition)?;
    second.chart("apply --adopt", chart.path())?;
    second.addon("delete --also-delete crds").ok()?;
    assert_eq!(first.get(&definition)?, made);

    let third = space(world)?;
    let chart = self::chart(&third, &[])?;
    let definition = format!("crd/gadgets.{}", third.group());
    third.create(&third.definition(&[("v1", true), ("v2", true)]))?;
    third.chart("apply --wait", chart.path())?;
    assert_eq!(third.get(&definition)?["spec"]["versions"][1]["name"], "v2");
    Ok(())
}

fn moving_in_from_helm_changes_no_secret_and_no_pod_template(world: &World) -> Result<()> {
    // Pods that are marked with the revision would restart under a new number.
    for (mark, release) in [("none", "3 false true"), ("{{ .Release.Revision }}", "2 false true")] {
        let space = space(world)?;
        let deployment =
            with(super::deployment("web", 0), "spec template metadata annotations mark", mark);
        let chart = chart(
            &space,
            &[("templates/web.yaml", &deployment.to_string().replace("}}}", "} } }"))],
        )?;
        space.helm_install(chart.path())?;
        space.helm("upgrade", chart.path(), "")?;
        let state =
            || anyhow::Ok((space.passwords()?, space.get("deployment/web")?["spec"].take()));
        let before = state()?;
        space.chart("apply --adopt", chart.path())?;
        space.kubectl(&format!("delete secret -l owner=helm,name={}", space.name)).ok()?;
        assert_eq!(space.view()?["release"], release);
        assert_says(&space.chart("apply", chart.path())?, "5 unchanged");
        assert_eq!(state()?, before);
    }
    let space = space(world)?;
    let chart = chart(&space, &[RANDOM_PASSWORD])?;
    space.helm_install(chart.path())?;
    let before = space.get("secret/sloppy")?["data"].take();
    space.chart("apply --adopt", chart.path())?;
    assert_eq!(space.get("secret/sloppy")?["data"], before);
    Ok(())
}

fn two_first_applies_at_once_agree_on_the_password(world: &World) -> Result<()> {
    let space = space(world)?;
    let chart = chart(&space, &[])?;
    let begin = || space.addon("apply -f").arg(chart.path()).start();
    let runs = [begin()?, begin()?];
    let output = runs.map(|run| run.finish().unwrap().ok().unwrap()).concat();
    assert_eq!(output.matches("secret/login").count(), 1, "{output}");
    Ok(())
}

fn a_fleet_renders_a_chart_for_each_cluster_and_its_passwords_stay(world: &World) -> Result<()> {
    let other = Cluster::start()?;
    let (hub, _agent) = world.linked(&[], &[])?;
    let _other_agent = hub.connect("two", other.plane.admin_kubeconfig(), &[])?;
    let one = space(world)?;
    let two = Space { via: &other.direct, name: one.name.clone() };
    other.direct.kubectl(&format!("create namespace {}", two.name)).ok()?;
    let chart = chart(&one, &[RANDOM_PASSWORD])?;
    let version = |build: &str| {
        let large =
            json!({"clusters": {"matchLabels": {"size": "large"}}, "values": {"word": "large"}});
        let hidden = json!({"clusters": {"names": ["two"]}, "secretValues": {"word": "hunter2"}});
        let spec = json!({"source": {"path": chart.path()}, "values": {"build": build}, "overrides": [large, hidden]});
        addon(&one, &[], &spec)
    };
    roll_out(&hub, &version("a"))?.ok()?;
    let passwords = [one.passwords()?, two.passwords()?];
    assert!(passwords[0][0] != passwords[1][0] && passwords[0][1] != passwords[1][1]);
    assert_eq!([&one.view()?["word"], &two.view()?["word"]], ["plain", "hunter2"]);
    assert_eq!(two.view()?["own"], "true true false");
    assert_eq!(two.view()?["removed"], "false");
    assert_says(&roll_out(&hub, &version("a"))?.ok()?, "unchanged");
    assert_eq!(two.view()?["release"], "1 true false");

    roll_out(&hub, &version("b"))?.ok()?;
    assert_eq!(two.view()?["release"], "2 false true");
    assert_eq!([one.passwords()?, two.passwords()?], passwords);

    // Nobody has changed the Addon here, so even a value that the chart never looks up stays.
    let sloppy = one.get("secret/sloppy")?["data"].take();
    hub.cli("cluster label one size=large").ok()?;
    towline_testkit::eventually("it is rendered again", || holds!(one.view()?["word"] == "large"))?;
    roll_out(&hub, &version("b"))?.ok()?;
    assert_eq!(one.get("secret/sloppy")?["data"], sloppy);

    let audit = hub.cli("audit --user towline:addons -o json").ok()?;
    assert_says(&audit, "secrets/login");
    assert!(!audit.contains("PATCH") && !audit.contains("POST"));
    assert!(!hub.cli("get addons -o json").ok()?.contains("hunter2"));
    Ok(())
}

fn a_chart_that_fails_on_a_fleet_says_why(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, _agent) = world.linked(&[], &[])?;
    let of_chart = |chart: &TempDir| addon(&space, &[], &json!({"source": {"path": chart.path()}}));
    let unparsable = chart(&space, &[("templates/bad.yaml", "\n{{ if }}")])?;
    assert_fails(apply(&hub, &[of_chart(&unparsable)])?, 2, "templates/bad.yaml:2");

    let needy = r#"{{ if not (lookup "v1" "ConfigMap" .Release.Namespace "licence") }}{{ fail "no licence" }}{{ end }}"#;
    let needy = chart(&space, &[("templates/needy.yaml", needy)])?;
    apply(&hub, &[of_chart(&needy)])?.ok()?;
    wait_until_shown(&hub, &space.name, "no licence")?;

    let mut bare = Hub::start(binary(), &[])?;
    bare.variables = vec![("PATH", "/nonexistent".to_owned())];
    bare.restart(&[])?;
    assert_fails(apply(&bare, &[of_chart(&needy)])?, 2, "this hub has no helm");
    Ok(())
}
