//! What a wait shows.

use anyhow::Result;
use serde_json::json;
use towline_testkit::Run;

use super::{Space, custom, hear};
use crate::access::json_of;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [a_log_has_a_line_for_each_change, a_terminal_has_a_tree_that_is_drawn_again],
}

const HOSTILE: &str =
    r#"conditions: [{type: Ready, status: 'False', message: "\e]0;x\a\u009b\r\n::error::"}]"#;

fn a_log_has_a_line_for_each_change(world: &World) -> Result<()> {
    let space = Space::new(&world.cluster()?.direct)?;
    custom(&space, "Logged", "a")?;
    space.set_status("logged/a", "phase: Pending")?;
    let waiting = space.wait("logged/a").start()?;
    hear(&waiting, "Pending")?;
    space.kubectl("label logged/a nothing=new").ok()?;
    space.set_status("logged/a", HOSTILE)?;
    hear(&waiting, "::error::")?;
    space.set_status("logged/a", "phase: Ready, conditions: null")?;
    let output = waiting.finish()?;
    let lines: Vec<&str> = output.stderr.lines().collect();
    assert_eq!(lines.len(), 3, "{lines:?}");
    assert_eq!(
        (lines[0], lines[2]),
        ("logged/a: progressing: its phase is Pending", "logged/a: ready: its phase is Ready")
    );
    assert!(!lines[1].contains(char::is_control), "{lines:?}");

    let object = json!({"kind": "Logged", "namespace": space.name, "name": "a", "state": "ready", "reason": "its phase is Ready", "met": true});
    assert_eq!(
        json_of(&mut space.wait("logged/a -o json"))?,
        json!({"result": "met", "objects": [object], "trouble": null})
    );
    Ok(())
}

fn a_terminal_has_a_tree_that_is_drawn_again(world: &World) -> Result<()> {
    let space = Space::new(&world.cluster()?.direct)?;
    custom(&space, "Drawn", "a")?;
    space.set_status("drawn/a", HOSTILE)?;
    space.kubectl("create deployment web --image none").ok()?;
    let line = format!("{:?} wait -n {} drawn/a deploy/web", binary(), space.name);
    let mut waiting = space
        .via
        .command("script")
        .env("TERM", "xterm")
        .args(["-qec", &line, "/dev/null"])
        .start()?;
    let mut shown = String::new();
    while !shown.contains("└─ pod/web-") {
        shown += &waiting.line()?;
    }
    space.set_status("drawn/a", "conditions: [{type: Ready, status: 'True'}]")?;
    space.kubectl("scale deploy/web --replicas 0").ok()?;
    shown += &waiting.finish()?.ok()?;
    assert_says(&shown, "0 of 2 done");
    assert_says(shown.rsplit("\x1b[J").next().unwrap(), "deployment/web: ready");
    assert!(
        shown.contains("\x1b[J") && !shown.contains(['\x07', '\u{9b}']) && !shown.contains("\x1b]"),
        "{shown:?}"
    );
    Ok(())
}
