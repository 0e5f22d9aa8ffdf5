//! Files, templates, kustomize folders and charts as sources, and the cluster facts that they can read.

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Cluster, KubeEnv, Output, Run};

use super::{map, stream};
use crate::access::{assert_fails, json_of};
use crate::space::Space;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        a_render_means_what_it_means_to_kubectl,
        every_kind_of_source_renders_offline,
        bad_input_names_its_place,
        templates_see_the_clusters_facts_and_where_its_domain_came_from,
    ],
}

fn write(kube_env: &KubeEnv, files: &[(&str, &str)]) -> Result<()> {
    for (name, text) in files {
        std::fs::create_dir_all(kube_env.home().join(name).parent().unwrap())?;
        std::fs::write(kube_env.home().join(name), text)?;
    }
    Ok(())
}

fn render(kube_env: &KubeEnv, arguments: &str) -> Result<Output> {
    kube_env.command(binary()).args(["addon", "render", "it"]).args(arguments.split(' ')).run()
}

fn a_render_means_what_it_means_to_kubectl(_: &World) -> Result<()> {
    let kube_env = KubeEnv::new("")?;
    let kubectls = |file: &str| {
        let output = kube_env
            .kubectl(&format!("patch --local --type merge -p {{}} -o json -f {file}"))
            .ok()?;
        anyhow::Ok(json!(
            serde_json::Deserializer::from_str(&output)
                .into_iter::<Value>()
                .collect::<Result<Vec<_>, _>>()?
        ))
    };
    for case in [include_str!("../cases/typed-values.yaml"), include_str!("../cases/site.yaml")] {
        write(
            &kube_env,
            &[
                ("case.yaml", case),
                ("saved.yaml", &format!("\u{feff}{}", case.replace('\n', "\r\n"))),
            ],
        )?;
        for source in ["case.yaml", "saved.yaml", "saved.yaml --template"] {
            assert_eq!(
                render(&kube_env, &format!("-o json -f {source}"))?.ok()?.parse::<Value>()?,
                kubectls("case.yaml")?,
                "{source}"
            );
        }
        write(&kube_env, &[("printed.yaml", &render(&kube_env, "-f case.yaml")?.ok()?)])?;
        assert_eq!(kubectls("printed.yaml")?, kubectls("case.yaml")?);
    }
    Ok(())
}

const NAMED: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: NAME}\ndata:\n  key: ";

fn every_kind_of_source_renders_offline(_: &World) -> Result<()> {
    let kube_env = KubeEnv::new("")?;
    let text = |name: &str, value: &str| format!("{}{value}\n", NAMED.replace("NAME", name));
    write(
        &kube_env,
        &[
            ("all/a-plain.yml", &text("plain", "'{{ $labels.pod }}'")),
            (
                "all/b-template.yaml.j2",
                &text(
                    "template",
                    "{{ values.a.b }} {{ values.c }} {{ cluster.labels.env }} {{ cluster.domain }} {{ addon.namespace }}",
                ),
            ),
            ("all/c-chart/Chart.yaml", "apiVersion: v2\nname: c\nversion: 1.0.0\n"),
            ("all/c-chart/values.yaml", "a: {b: unset, d: default}\n"),
            (
                "all/c-chart/templates/a.yaml",
                &text(
                    "chart",
                    "{{ .Values.a.b }} {{ .Values.a.d }} {{ .Release.Name }} {{ .Capabilities.KubeVersion.Minor }}",
                ),
            ),
            ("all/d-kustomize/kustomization.yaml", "namePrefix: k-\nresources: [a.yaml]\n"),
            ("all/d-kustomize/a.yaml", &text("base", "old")),
            ("all/README.md", "not a manifest"),
            ("all/.git/a.yaml", "nor is this"),
            ("values.yaml", "a: {b: file}\nc: file\n"),
            ("patch.yaml", "kind: ConfigMap\nmetadata: {name: k-base}\ndata: {key: patched}\n"),
        ],
    )?;
    let flags = "-f all -o json -n shop --values values.yaml --set a.b=1.10 --patch patch.yaml --fact labels.env=prod --fact version=v1.31.0 --cluster-domain corp.example";
    let objects: Vec<Value> = serde_json::from_str(&render(&kube_env, flags)?.ok()?)?;
    let values = Vec::from_iter(objects.iter().map(|object| &object["data"]["key"]));
    assert_eq!(
        json!(values),
        json!([
            "{{ $labels.pod }}",
            "1.10 file prod corp.example shop",
            "1.10 default it 31",
            "patched"
        ])
    );
    let without_tools = kube_env
        .command(binary())
        .env("PATH", "/nonexistent")
        .args(["addon", "render", "it", "-f", "all/c-chart"])
        .run()?;
    assert_fails(without_tools, 2, "all/c-chart needs helm, which is not on PATH");
    Ok(())
}

fn bad_input_names_its_place(_: &World) -> Result<()> {
    let kube_env = KubeEnv::new("")?;
    let bomb: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    write(
        &kube_env,
        &[
            ("a.yaml", &format!("{}a\n", NAMED.replace("NAME", "a"))),
            ("twice.yaml", &format!("# again\n{}a\n", NAMED.replace("NAME", "a"))),
            ("t.yaml.j2", &format!("{}{{{{ values.key }}}}\n", NAMED.replace("NAME", "t"))),
            ("bomb.yaml", &format!("a0: &a0 x\n{bomb}")),
            ("chart/Chart.yaml", "apiVersion: v2\nname: c\nversion: 1.0.0\n"),
            ("chart/templates/a.yaml", "\n{{ fail \"no\" }}"),
            ("kustomize/kustomization.yaml", "resources: [gone.yaml]\n"),
            ("none/README", ""),
        ],
    )?;
    for (arguments, expected) in [
        (
            "-f a.yaml -f twice.yaml",
            "twice.yaml:2: configmap/a: it is given twice; the first is at a.yaml:1",
        ),
        ("-f t.yaml.j2", "t.yaml.j2:5: `values.key` is undefined"),
        ("-f t.yaml.j2 --set key=1", "t.yaml.j2:5: data.key must be text"),
        ("-f t.yaml.j2 --set hunter2", "in --set: write it as KEY=VALUE"),
        ("-f a.yaml --set key=a", "no chart and no template to read them"),
        ("-f a.yaml --fact colour=red", "in --fact"),
        ("-f bomb.yaml", "bomb.yaml:20: there are too many values"),
        ("-f chart", "templates/a.yaml:2"),
        ("-f kustomize", "gone.yaml"),
        ("-f a.yaml -f none", "none has no .yaml"),
        ("-f t.yaml.j2 --values none/README", "none/README is empty"),
        ("-f a.yaml --patch none/README", "none/README is empty"),
        ("-f missing.yaml", "cannot read missing.yaml"),
    ] {
        let end = render(&kube_env, arguments)?;
        assert!(end.stdout.is_empty() && !end.stderr.contains("hunter2"), "{end:?}");
        assert_fails(end, 2, expected);
    }
    Ok(())
}

/// This test has its own cluster, because it creates nodes and ConfigMaps in kube-system.
fn templates_see_the_clusters_facts_and_where_its_domain_came_from(_: &World) -> Result<()> {
    let cluster = Cluster::in_domain("corp.example")?;
    let space = Space::new(&cluster.direct)?;
    let system = Space { via: &cluster.direct, name: "kube-system".to_owned() };
    let node = |(name, arch): (&str, &str)| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"kubernetes.io/arch": arch}}});
    system.apply(&stream(&[("a", "amd64"), ("b", "arm64"), ("c", "arm64")].map(node)))?;
    let template = map(
        "facts",
        "{{ cluster.name }} {{ cluster.version }} {{ cluster.architecture }} {{ cluster.nodes }} {{ cluster.domain }}",
    );
    let apply = |flags: &str| {
        space.try_put(std::slice::from_ref(&template), &format!("--template {flags}"))
    };
    let check = |flags: &str, domain: &str, source: &str| {
        assert_says(
            &apply(flags)?.stderr,
            &format!("the cluster's domain is {domain}, from {source}"),
        );
        let context = space.kubectl("config current-context").ok()?;
        let version = json_of(&mut space.kubectl("get --raw /version"))?;
        let expected = format!(
            "{} {} arm64 3 {domain}",
            context.trim(),
            version["gitVersion"].as_str().unwrap()
        );
        assert_eq!(space.get("configmap/facts")?["data"]["key"], expected);
        anyhow::Ok(())
    };
    check("", "corp.example", "the API server's certificate")?;

    // Through a hub the client sees the hub's certificate, so nothing reveals the domain.
    let hub = towline_testkit::Hub::start(binary(), &[])?;
    let _agent = hub.connect("one", cluster.plane.admin_kubeconfig(), &[])?;
    let kube_env = hub.kube_env("one")?;
    let unknown = Space { via: &kube_env, name: space.name.clone() }
        .try_put(std::slice::from_ref(&template), "--template")?;
    assert_says(&unknown.stderr, "the cluster's domain is unknown");
    assert_fails(unknown, 2, "`cluster.domain` is undefined");

    for (name, key, text, domain) in [
        ("coredns", "Corefile", ".:53 {\n kubernetes dns.example in-addr.arpa\n}", "dns.example"),
        (
            "kubelet-config",
            "kubelet",
            "kind: KubeletConfiguration\nclusterDomain: kubelet.example",
            "kubelet.example",
        ),
        (
            "kubeadm-config",
            "ClusterConfiguration",
            "networking: {dnsDomain: kubeadm.example}",
            "kubeadm.example",
        ),
    ] {
        system.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {key: text}}))?;
        check("", domain, &format!("the ConfigMap {name}"))?;
    }
    check("--cluster-domain flag.example", "flag.example", "--cluster-domain")
}
