//! Files that the real sops has encrypted.

use std::fs;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Value, json};
use towline_kube::manifest;
use towline_testkit::{Run, command, eventually};

use super::{Setup, Sops, all_output, map, word};
use crate::access::{assert_fails, json_of};
use crate::{World, assert_says, binary};

suite! {
    Root: [
        each_file_decrypts_to_what_sops_gives,
        the_hub_decrypts_sources_and_never_shows_them,
        no_error_quotes_a_secret_however_it_is_transformed,
    ],
}

pub(super) const SECRET: &str =
    "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {password: hunter2}\n";
pub(super) const ONLY_DATA: &str = "--encrypted-regex ^(data|stringData)$";

const AWKWARD: &str = r#"# A comment.
apiVersion: example.com/v1
kind: Thing
metadata: {name: one, annotations: {"on": "yes", empty: ""}}
spec:
  zebra: [1, -2, 0.5, 1.0e+21, true, null, "no", "010", "1_000", "2030-01-01", "~", "a: b", " é ☃ "]
  items:
    # A comment between items.
    - {name: a, "7": seven}
    - [nested, false]
  text: |
    one "line"

      it's another
  note_unencrypted: plain
  none: {}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: two}
data: {key: "null"}
"#;

fn each_file_decrypts_to_what_sops_gives(_: &World) -> Result<()> {
    let awkward = AWKWARD.to_owned();
    let sops = Sops::new(&[])?;
    let quantum = Sops::new(&["-pq"])?;
    let folder = tempfile::tempdir()?;
    let render = |sops: &Sops, path: &str| {
        let mut render = command(binary());
        render
            .args(["addon", "render", "a", "-o", "json", "-f", path])
            .current_dir(&folder)
            .env("SOPS_AGE_KEY_FILE", sops.key_file());
        render
    };
    let as_json = serde_json::to_string_pretty(&manifest::values("", &awkward)?[0])?;
    for (sops, name, text, flags) in [
        (&sops, "a.yaml", &awkward, ""),
        (&quantum, "a.yaml", &awkward, ""),
        (&sops, "a.yaml", &awkward, ONLY_DATA),
        (&sops, "a.yaml", &awkward, "--encrypted-regex ^(text|items|key)$"),
        (&sops, "a.json", &as_json, ""),
        (&sops, "a.json", &as_json, "--encrypted-regex ^text$"),
    ] {
        let encrypted = sops.encrypt(name, text, flags)?;
        let expected = manifest::values(name, &sops.command(name, &encrypted, "decrypt")?.ok()?)?;
        for saved in [encrypted.clone(), format!("\u{feff}{}", encrypted.replace('\n', "\r\n"))] {
            fs::write(folder.path().join(name), saved)?;
            assert_eq!(json_of(&mut render(sops, name))?, json!(expected), "{name} {flags}");
        }
    }

    let binary_content = b"\xff\x00hunter2\n";
    let generator = json!({"name": "it", "envs": ["a.env"], "files": ["key=a.bin"], "options": {"disableNameSuffixHash": true}});
    let kustomization =
        json!({"namespace": "shop", "resources": ["a.yaml"], "secretGenerator": [generator]});
    fs::write(folder.path().join("kustomization.yaml"), kustomization.to_string())?;
    fs::write(
        folder.path().join("a.env"),
        sops.encrypt("a.env", "# A comment\nA=b=c\nEMPTY=\n", "")?,
    )?;
    fs::write(folder.path().join("a.bin"), sops.encrypt("a.bin", binary_content, "")?)?;
    fs::write(
        sops.folder.path().join(".sops.yaml"),
        "creation_rules: [{mac_only_encrypted: true, encrypted_regex: ^stringData$}]",
    )?;
    let lenient = sops.encrypt("a.yaml", SECRET, "")?;
    fs::remove_file(sops.folder.path().join(".sops.yaml"))?;
    assert_says(&lenient, "mac_only_encrypted: true");
    fs::write(folder.path().join("a.yaml"), lenient.replace("name: db", "name: renamed"))?;
    let built = json_of(&mut render(&sops, "."))?;
    assert_eq!(
        built[0]["data"],
        json!({"A": BASE64.encode("b=c"), "EMPTY": "", "key": BASE64.encode(binary_content)})
    );
    assert_eq!(
        [&built[1]["metadata"]["name"], &built[1]["stringData"]["password"], &built[1]["sops"]],
        [&json!("renamed"), &json!("hunter2"), &Value::Null]
    );

    let encrypted = sops.encrypt("a.yaml", SECRET, ONLY_DATA)?;
    for (sops, text, expected) in [
        (&sops, encrypted.replace("name: db", "name: other"), "its MAC does not match"),
        (
            &sops,
            encrypted.replace("password:", "moved:"),
            "its value at stringData.moved cannot be decrypted",
        ),
        (&quantum, encrypted.clone(), &format!("sops has encrypted it for {}", sops.recipient)),
    ] {
        fs::write(folder.path().join("a.yaml"), text)?;
        assert_fails(render(sops, "a.yaml").run()?, 2, expected);
    }
    Ok(())
}

fn the_hub_decrypts_sources_and_never_shows_them(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { tree, hub, space, agent, .. } = &setup;
    let sops = Sops::new(&[])?;
    let password = || {
        anyhow::Ok(String::from_utf8(
            BASE64.decode(space.kubectl("get secret db -o jsonpath={.data.password}").ok()?)?,
        )?)
    };
    let secret = |word: &str| sops.encrypt("a.yaml", SECRET.replace("hunter2", word), ONLY_DATA);
    tree.push(
        "one",
        &[("app/db.yaml", &secret("hunter2")?), ("app/kustomization.yaml", "resources: [db.yaml]")],
    )?;
    let source = json!({"git": setup.git(json!({"path": "app"}))?});
    assert_fails(
        setup.try_follow(source.clone())?,
        2,
        "cannot decrypt app/db.yaml: sops has encrypted it for age1",
    );
    setup.put("SopsKey", "fleet", json!({"age": sops.key}))?;
    assert_says(&hub.cli("get sopskeys").ok()?, &sops.recipient);
    setup.follow(source)?;
    assert_eq!(password()?, "hunter2");

    // Someone with no key applies files, a kustomization, and an Addon whose own values are encrypted.
    let apply_file = |text: &str| {
        tree.write(&[("addon.yaml", text)])?;
        hub.cli("apply --wait -f").arg(tree.path.join("addon.yaml")).run()
    };
    for (path, word) in [("app/db.yaml", "hunter3"), ("app", "hunter4")] {
        tree.write(&[("app/db.yaml", &secret(word)?)])?;
        apply_file(&setup.addon(json!({"path": path}), json!({})).to_string())?.ok()?;
        assert_eq!(password()?, word);
    }
    tree.write(&[("db.yaml.j2", &SECRET.replace("hunter2", "{{ values.word }}"))])?;
    let with = |field: &str| {
        let addon = setup.addon(json!({"path": "db.yaml.j2"}), json!({field: {"word": "hunter5"}}));
        sops.encrypt("a.yaml", addon.to_string(), &format!("--encrypted-regex ^{field}$"))
    };
    assert_fails(apply_file(&with("values")?)?, 2, "put secrets in secretValues");
    apply_file(&with("secretValues")?)?.ok()?;
    assert_eq!(password()?, "hunter5");

    let all = all_output(hub)? + &agent.process.log();
    assert!(!all.contains("hunter") && !all.contains("AGE-SECRET"), "{all}");
    Ok(())
}

fn no_error_quotes_a_secret_however_it_is_transformed(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { tree, hub, space, agent, .. } = &setup;
    let sops = Sops::new(&[])?;
    setup.put("SopsKey", "fleet", json!({"age": sops.key}))?;
    let values = sops.encrypt("a.yaml", "word: hunter2 and more", "")?;
    tree.push(
        "one",
        &[
            ("Chart.yaml", "{apiVersion: v2, name: it, version: 1.0.0}"),
            ("secrets.yaml", &values),
            ("templates/it.yaml", &map("good")),
        ],
    )?;
    setup.follow(json!({"git": setup.git(json!({}))?, "valuesFiles": ["secrets.yaml"]}))?;
    let label = map("bad").replace("name: it", "name: it, labels: {a: '{{ upper .Values.word }}'}");
    let mut said = String::new();
    for (template, expected) in [
        ("{{ fail (upper .Values.word) }}", "templates/it.yaml"),
        (
            "{{ if contains \" \" .Values.word }}{{ fail (upper .Values.word) }}{{ end }}\nkind: A\napiVersion: v1\nmetadata: {name: a}",
            "the error is withheld",
        ),
        (&label, "Invalid value: \"(hidden)\""),
        (&label.replace("upper", "repeat 100"), "Invalid value: \"(hidden)…"),
    ] {
        tree.push("bad", &[("templates/it.yaml", template)])?;
        let output = setup.sync()?;
        said += &output.stderr;
        assert_fails(output, 1, expected);
    }
    eventually("the agent logs the failure", || holds!(agent.process.log().contains("is failed")))?;
    let all = said
        + &all_output(hub)?
        + &agent.process.log()
        + &hub.cli(&format!("history addon {}", space.name)).ok()?;
    assert!(!all.to_lowercase().contains("hunter") && word(space)? == "good", "{all}");
    Ok(())
}
