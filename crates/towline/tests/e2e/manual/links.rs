//! Every link between the manual's pages names a file, and a heading, that exists.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::pages_in;
use crate::{World, repository};

suite! {
    Unprivileged: [every_link_leads_somewhere_and_every_page_is_linked],
}

/// Returns the anchors that GitHub and GitLab give to a page's headings.
fn anchors(page: &str) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    let mut heading = None;
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading = Some(String::new()),
            Event::Text(text) | Event::Code(text) => {
                heading.iter_mut().for_each(|all| all.push_str(&text))
            }
            Event::End(TagEnd::Heading(_)) => {
                let text = heading.take().unwrap().to_lowercase().replace(' ', "-");
                let plain = text.replace(
                    |letter: char| !letter.is_alphanumeric() && !"-_".contains(letter),
                    "",
                );
                let numbered = (1..).map(|count| format!("{plain}-{count}"));
                let free = [plain.clone()]
                    .into_iter()
                    .chain(numbered)
                    .find(|anchor| !anchors.contains(anchor));
                anchors.extend(free);
            }
            _ => {}
        }
    }
    anchors
}

fn local_links(page: &str) -> Vec<String> {
    let links = Parser::new_ext(page, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            Some(dest_url.into_string())
        }
        _ => None,
    });
    links.filter(|link| !link.contains("://")).collect()
}

fn every_link_leads_somewhere_and_every_page_is_linked(_: &World) -> Result<()> {
    let manual = pages_in(&repository("docs"))?;
    let at_the_top = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(repository);
    let mut broken = Vec::new();
    let mut linked = BTreeSet::new();
    for page in manual.iter().chain(&at_the_top) {
        for link in local_links(&fs::read_to_string(page)?) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target =
                if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            if !target.exists()
                || !anchor.is_empty() && !anchors(&fs::read_to_string(&target)?).contains(anchor)
            {
                broken.push(format!("{}: {link}", page.display()));
            } else if !file.is_empty() {
                linked.insert(target.canonicalize()?);
            }
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere: {broken:#?}");
    let orphans = Vec::from_iter(
        manual.iter().filter(|page| !linked.contains(&page.canonicalize().unwrap())),
    );
    assert!(orphans.is_empty(), "no other page links to {orphans:#?}");
    Ok(())
}
