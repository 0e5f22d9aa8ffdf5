//! The kinds of source: how each is recognised, and how its loaded file is rendered.
//!
//! Rendering needs only the loaded file, and no checkout or key.

use std::path::Path;

use towline_api::objects::{is_chart, is_template};
use towline_kube::manifest::{Document, Reader};
use towline_runtime::Failure;

use super::chart::Chart;
use super::context::RenderContext;
use super::file::SourceFile;
use super::kustomize::KUSTOMIZATIONS;
use super::template::TemplateEngine;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SourceKind {
    /// A file of YAML or JSON, which is read as kubectl reads it.
    Manifests,
    /// A Jinja template of such a file.
    Template,
    /// A kustomize folder. It loads as plain manifests.
    Kustomization,
    /// A Helm chart, as a folder or an archive. It loads as an archive.
    Chart,
}

/// Says which of a source's objects are wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Section {
    /// The objects in a chart's `crds/` folders. Other sources have none.
    Crds,
    Objects,
}

/// Renders the files of one addon, which share one budget for parsing and one template engine.
pub(crate) struct SourceRenderer<'a> {
    context: RenderContext<'a>,
    reader: Reader,
    templates: Option<TemplateEngine>,
}

impl SourceKind {
    /// Returns None for a folder that only holds other sources.
    pub(super) fn of_path(path: &Path) -> Result<Option<Self>, Failure> {
        let is_index_file = path.file_name().is_some_and(|name| {
            name == "Chart.yaml" || KUSTOMIZATIONS.iter().any(|known| name == *known)
        });
        if path.join("Chart.yaml").is_file() || path.extension().is_some_and(|end| end == "tgz") {
            Ok(Some(Self::Chart))
        } else if KUSTOMIZATIONS.iter().any(|name| path.join(name).is_file()) {
            Ok(Some(Self::Kustomization))
        } else if path.is_dir() && path != "-" {
            Ok(None)
        } else if is_index_file {
            Err(Failure::input(format!("{} is no manifest; give its folder", path.display())))
        } else if is_template(&path.to_string_lossy()) {
            Ok(Some(Self::Template))
        } else {
            Ok(Some(Self::Manifests))
        }
    }

    /// Determines the kind of a loaded file from its name.
    pub(crate) fn of_file(file: &SourceFile) -> Self {
        if is_chart(&file.name) {
            Self::Chart
        } else if is_template(&file.name) {
            Self::Template
        } else {
            Self::Manifests
        }
    }

    /// Whether loading may run kubectl or helm.
    pub(super) fn needs_tool(self) -> bool {
        matches!(self, Self::Kustomization | Self::Chart)
    }
}

impl<'a> SourceRenderer<'a> {
    pub(crate) fn new(context: RenderContext<'a>) -> Self {
        Self { context, reader: Reader::default(), templates: None }
    }

    /// Renders one loaded file, whatever its kind.
    pub(crate) fn render(
        &mut self,
        file: &SourceFile,
        section: Section,
    ) -> Result<Vec<Document>, Failure> {
        let Self { context, reader, templates } = self;
        match (SourceKind::of_file(file), section) {
            (SourceKind::Chart, _) => {
                let chart = Chart::from_file(file)?;
                let printed = match section {
                    Section::Crds => chart.crds(context)?,
                    Section::Objects => Some(chart.render(context)?),
                };
                let Some(printed) = printed else { return Ok(Vec::new()) };
                Ok(reader.parse(&printed.name, &printed.text)?)
            }
            (_, Section::Crds) => Ok(Vec::new()),
            (SourceKind::Template, Section::Objects) => {
                let engine = templates.get_or_insert_with(|| TemplateEngine::new(context));
                engine.expand(&file.name, &file.text, reader)
            }
            (SourceKind::Manifests | SourceKind::Kustomization, Section::Objects) => {
                Ok(reader.parse(&file.name, &file.text)?)
            }
        }
    }
}
