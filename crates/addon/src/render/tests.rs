//! Tests of rendering, from files and values to objects.

use serde_json::json;

use super::*;

const HEAD: &str = "apiVersion: v1\nkind: Thing\nmetadata: {name: a}\n";

fn render_input(name: &str, text: &str, values: Value) -> RenderInput {
    let files = vec![SourceFile { name: name.into(), text: text.into() }];
    RenderInput {
        values: values.as_object().cloned().unwrap_or_default(),
        facts: ClusterFacts { nodes: Some(3), ..ClusterFacts::default() },
        ..RenderInput::new("shop".parse().unwrap(), "main".parse().unwrap(), files)
    }
}

fn spec(template: &str, values: Value) -> Value {
    render_input("t.j2", &format!("{HEAD}spec: {template}"), values).objects(&|_| ()).unwrap()[0]
        .value["spec"]
        .clone()
}

#[test]
fn a_value_keeps_its_type_and_never_changes_the_yaml_around_it() {
    let texts = ["no", "1.10", "", "a: b\n---\nkind: Evil", "\"'", " # x", "{{ 1 }}", "\\n"]
        .map(Value::from);
    for value in texts.iter().cloned().chain([
        json!(true),
        json!(null),
        json!(7),
        json!(1.5),
        json!({"a": ["on"]}),
    ]) {
        assert_eq!(spec("{{ values.x }}", json!({"x": value})), value);
    }
    for value in &texts {
        let text = value.as_str().unwrap();
        let values = json!({"x": value});
        assert_eq!(spec("\"<{{ values.x }}>\"", values.clone()), format!("<{text}>"));
        assert_eq!(spec("|\n  a {{ values.x }}\n  b\n", values.clone()), format!("a {text}\nb\n"));
        assert_eq!(spec("\n  {{ values.x }}: 1", values.clone()), json!({text: 1}));
        assert_eq!(spec("{{ values.x | tojson }}", values), *value);
    }
}

#[test]
fn a_template_has_facts_filters_and_a_way_to_print_yaml() {
    let values = json!({"user": "me", "yaml": "{a: 1}"});
    for (template, expected) in [
        ("{{ addon.name }}.{{ addon.namespace }}/{{ cluster.nodes * 2 }}", json!("shop.main/6")),
        ("{{ cluster.domain | default('none') }}", json!("none")),
        (
            "{% set both %}{{ values.user }}:x{% endset %}{{ both | b64encode }} {{ both }}",
            json!("bWU6eA== me:x"),
        ),
        ("{{ values.yaml | safe }}", json!({"a": 1})),
        ("a{{ 'b' if false }}", json!("a")),
    ] {
        assert_eq!(spec(template, values.clone()), expected, "{template}");
    }
}

#[test]
fn only_a_file_that_opts_in_is_a_template() {
    let rendered =
        render_input("t.yaml", &format!("{HEAD}spec: '{{{{ $labels.pod }}}}'"), json!({}))
            .objects(&|_| ());
    assert_eq!(rendered.unwrap()[0].value["spec"], "{{ $labels.pod }}");
}

#[test]
fn an_error_names_the_line_of_the_template_and_no_value() {
    let looped = "{% for n in range(5) %}\n---\napiVersion: v1\nkind: A\nmetadata: {name: a{{ n }}}\n{% endfor %}\n---\n";
    for (text, expected) in [
        (format!("{HEAD}a: {{{{ values.pasword }}}}"), "t.j2:4: `values.pasword` is undefined"),
        (format!("{HEAD}a: {{{{ [values.pasword] }}}}"), "t.j2:4: "),
        (
            format!("{HEAD}{{% if values.flag %}}{{% endif %}}"),
            "t.j2:4: `values.flag` is undefined",
        ),
        (format!("{HEAD}a: {{{{ values.pasword | b64encode }}}}"), "t.j2:4: "),
        (format!("{HEAD}a: x{{{{ values.pasword ~ 'y' }}}}"), "t.j2:4: "),
        (format!("{HEAD}\na: {{{{ cluster.domain }}}}"), "--cluster-domain"),
        (format!("{HEAD}a: {{{{ values.password | quote }}}}"), "t.j2:4: unknown filter"),
        (format!("{HEAD}{HEAD}"), "t.j2:4: apiVersion is given twice"),
        (format!("{HEAD}{{% if %}}"), "t.j2:4: syntax error"),
        (
            format!("{looped}kind: B\n  x: {{{{ values.password }}}}\n"),
            "t.j2:9: it is not valid YAML",
        ),
        (looped.replace("{{ n }}", ""), "t.j2:3: a/a: it is given twice; the first is at t.j2:3"),
        (
            format!("{HEAD}---\n{}", HEAD.replace("a}", "a, namespace: main}")),
            "t.j2:5: thing/a: it is given twice",
        ),
        (
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}".into(),
            "which is the limit",
        ),
        ("{% if false %}kind: A{% endif %}".into(), "the render is empty"),
        (
            "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\ndata:\n  k: {{ values.password }}"
                .into(),
            "t.j2:5: data.k is not base64",
        ),
        (
            "apiVersion: v1\nkind: A\nmetadata: {generateName: a}".into(),
            "t.j2:3: the object needs a metadata.name",
        ),
        (
            HEAD.replace("a}", "a, annotations: {towline.dev/prune: never}}"),
            "use keep, release or delete",
        ),
        (
            HEAD.replace("a}", "a, annotations: {towline.dev/prun: keep}}"),
            "did you mean towline.dev/prune?",
        ),
        (
            HEAD.replace("a}", "a, annotations: {helm.sh/hook: crd-install}}"),
            "thing/a: it is a crd-install hook",
        ),
    ] {
        let message = render_input("t.j2", &text, json!({"password": "hunter2"}))
            .objects(&|_| ())
            .unwrap_err()
            .message;
        assert!(message.contains(expected) && !message.contains("hunter2"), "{text}\n{message}");
    }
}

#[test]
fn the_advice_for_an_unknown_fact_fits_its_reader() {
    let input = render_input("t.j2", &format!("{HEAD}a: {{{{ cluster.domain }}}}"), json!({}));
    for (audience, expected) in [
        (Audience::AddonCommand, "give it with --fact or --cluster-domain, or use"),
        (Audience::AddonObject, "give it with a label, or the agent's --cluster-domain, or use"),
    ] {
        let error = RenderInput { audience, ..input.clone() }.objects(&|_| ()).unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
}

fn patched(spec: &Value, patch: Value) -> Result<Vec<Manifest>, Failure> {
    let mut render_input = render_input(
        "t",
        &format!("{HEAD}spec: {spec}\n---\n{}", HEAD.replace("a}", "b}")),
        json!({}),
    );
    let mut value = json!({"kind": "Thing", "metadata": {"name": "a"}});
    merge_values(value.as_object_mut().unwrap(), patch.as_object().unwrap());
    render_input.patches.push(Patch { place: "p:1".into(), value });
    render_input.objects(&|_| ())
}

#[test]
fn a_patch_overrides_any_field() {
    let named = json!([{"name": "a", "x": 1, "y": 1}, {"name": "b"}]);
    for (before, patch, after) in [
        (
            json!({"type": "A", "b": 1, "c": 1}),
            json!({"type": "B", "b": null}),
            json!({"type": "B", "c": 1}),
        ),
        (json!({"a": 1}), json!({"$patch": "replace", "b": 1}), json!({"b": 1})),
        (json!(["a"]), json!(["b"]), json!(["b"])),
        (
            named.clone(),
            json!([{"name": "a", "x": 2}, {"name": "c"}]),
            json!([{"name": "a", "x": 2, "y": 1}, {"name": "b"}, {"name": "c"}]),
        ),
        (named.clone(), json!([{"name": "a", "$patch": "delete"}]), json!([{"name": "b"}])),
        (named.clone(), json!([{"$patch": "replace"}, {"name": "c"}]), json!([{"name": "c"}])),
        (named, json!([]), json!([])),
        (
            json!([{"port": 53}, {"port": 53, "protocol": "UDP"}]),
            json!([{"port": 53, "protocol": "UDP", "x": 1}]),
            json!([{"port": 53}, {"port": 53, "protocol": "UDP", "x": 1}]),
        ),
        (
            json!([{"port": 80, "x": 1}]),
            json!([{"port": 80, "name": "web"}]),
            json!([{"port": 80, "x": 1, "name": "web"}]),
        ),
    ] {
        assert_eq!(patched(&before, json!({"spec": patch})).unwrap()[0].value["spec"], after);
    }
    let add = json!({"jsonPatch": [{"op": "add", "path": "/spec/-", "value": 2}]});
    assert_eq!(patched(&json!([1]), add).unwrap()[0].value["spec"], json!([1, 2]));
    assert_eq!(patched(&json!(1), json!({"$patch": "delete"})).unwrap().len(), 1);
    for (patch, expected) in [
        (json!({"spec": [{"name": "b", "$patch": "delete"}]}), "no item with the name \"b\""),
        (json!({"kind": "Thng"}), "did you mean Thing/a?"),
        (json!({"metadata": {"namespace": "other"}}), "check its namespace"),
        (json!({"spec": {"$patch": "merge"}}), "is not known"),
        (json!({"jsonPatch": [{"op": "remove", "path": "/nothing"}]}), "p:1: in jsonPatch"),
        (
            json!({"metadata": {"labels": {"a": 1}}}),
            "p:1: after this patch, metadata.labels.a must be text",
        ),
    ] {
        let message = patched(&json!([{"name": "a"}]), patch).unwrap_err().message;
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn set_types_only_what_is_plainly_no_text() {
    let mut values = Values::new();
    for setting in ["a.n=3", "a.tag=1.10", "a.zip=007", "on=true", "url=a=b,c", r"x\.y.z=no"] {
        merge_values(&mut values, &SetValue::typed(setting).unwrap().0);
    }
    assert_eq!(
        json!(values),
        json!({"a": {"n": 3, "tag": "1.10", "zip": "007"}, "on": true, "url": "a=b,c", "x.y": {"z": "no"}})
    );
    assert!(["a", "=1", "a..b=1", "a[0]=1"].iter().all(|bad| SetValue::typed(bad).is_err()));
}

#[test]
fn a_value_that_no_template_reads_is_named() {
    let values =
        json!({"replica": 1, "db": {"host": "a", "prot": 1}, "labels": {"a": 1}, "flag": 1});
    let text = "{{ values.replicas | default(1) }} {{ values.db.host }} {{ values.labels | tojson }} {% if false %}{{ values.flag }}{% endif %}";
    let unread = |text| {
        let RenderInput { files, values, .. } = render_input("t.j2", text, values.clone());
        unread_values(&files, &values)
    };
    assert_eq!(
        unread(text),
        [
            "no template reads the value db.prot",
            "no template reads the value replica; did you mean replicas?"
        ]
    );
    assert!(unread("{{ values['replica'] }}").is_empty());
}
