//! Describes each part's Helm values: their samples, and the expressions that take the samples' place.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Map, Value, json};
use towline_api::Group;
use towline_balancer::{ClassFilter, Pool};

use super::template::Placeholder;
use crate::manifests::hub::{DEFAULT_VOLUME_SIZE, database_secret};
use crate::manifests::{balancer, edge};
use crate::options::EdgeOptions;
use crate::part::Part;

const MAP_ENTRY: &str = "{{ quote $key }}: {{ quote $value }}";
const ENV_ENTRY: &str =
    "- name: {{ quote $key }}\n  value: {{ replace \"$\" \"$$\" $value | quote }}";

/// Returns a text that is valid for most options, and occurs nowhere else in the objects.
pub(super) fn sample(name: &str) -> String {
    format!("sample-{}-value", name.to_lowercase())
}

/// A value that changes which lines the objects have.
pub(super) struct Switch {
    pub(super) name: String,
    pub(super) sample: Value,
    pub(super) condition: String,
}

/// Describes how a part's Helm values become its options.
#[derive(Default)]
pub(super) struct Values {
    /// The lines that define the template's variables.
    pub(super) variables: Vec<String>,
    /// The samples of the values that have a default, and so are always set.
    pub(super) always: Map<String, Value>,
    pub(super) switches: Vec<Switch>,
    /// From this switch on, no line depends on a switch together with two others.
    pub(super) first_independent: Option<usize>,
    pub(super) placeholders: Vec<Placeholder>,
}

impl Values {
    fn replace(&mut self, sample: impl Into<String>, expression: impl Into<String>) {
        let placeholder =
            Placeholder::Text { sample: sample.into(), expression: expression.into() };
        self.placeholders.push(placeholder);
    }

    fn replace_whole(&mut self, sample: Value, expression: &str) {
        self.placeholders.push(Placeholder::Whole { sample, expression: expression.to_owned() });
    }

    fn switch(&mut self, name: &str, sample: Value, condition: impl Into<String>) {
        self.switches.push(Switch { name: name.to_owned(), sample, condition: condition.into() });
    }

    fn optional(&mut self, name: &str, sample: Value) {
        self.switch(name, sample, format!(".Values.{name}"));
    }

    fn text(&mut self, name: &str) {
        self.optional(name, sample(name).into());
        self.replace(sample(name), format!(".Values.{name}"));
    }

    fn url(&mut self, name: &str) {
        let url = format!("https://{}", sample(name));
        self.optional(name, url.as_str().into());
        self.replace(url, format!("trimSuffix \"/\" .Values.{name}"));
    }

    /// Adds a value that goes into a Secret.
    fn secret(&mut self, name: &str) {
        self.optional(name, sample(name).into());
        self.replace(BASE64.encode(sample(name)), format!("trim .Values.{name} | b64enc"));
    }

    fn map(&mut self, name: &str, entry: &'static str) {
        let key = sample(name).replace('-', "_");
        self.optional(name, json!({&key: "any"}));
        let map = format!(".Values.{name}");
        self.placeholders.push(Placeholder::Entries { sample: key, map, entry });
    }

    /// Adds a map of ports, which fills a ConfigMap and adds ports to the Service.
    fn ports(&mut self, name: &str, sample: u16, service_port: &'static str) {
        self.optional(name, json!({sample.to_string(): "any"}));
        for (sample, entry) in
            [(sample.to_string(), MAP_ENTRY), (format!("{name}-{sample}"), service_port)]
        {
            self.placeholders.push(Placeholder::Entries {
                sample,
                map: format!(".Values.{name}"),
                entry,
            });
        }
    }

    fn list(&mut self, name: &str) {
        self.optional(name, json!([sample(name)]));
        self.replace(sample(name), format!("join \",\" .Values.{name}"));
    }

    /// Adds a text that has a default, as a variable of the same name.
    fn with_default(&mut self, name: &str, default: &str) {
        self.variables.push(format!("${name} := .Values.{name} | default {default}"));
        self.always.insert(name.to_owned(), sample(name).into());
        self.replace(sample(name), format!("${name}"));
    }

    fn of_every_part(part: Part) -> Self {
        let mut values = Self::default();
        values.with_default("image", "(print \"towline:\" .Chart.AppVersion)");
        let name = part.name();
        if part != Part::Hub {
            values.variables.push(format!(
                "$clusterScopedName := ternary \"{name}\" (print \"{name}.\" .Release.Namespace) (eq .Release.Namespace \"{}\")",
                part.default_namespace()
            ));
            // This name contains the namespace's sample, so its placeholder must come first.
            values.replace(format!("{name}.{}", sample("namespace")), "$clusterScopedName");
        }
        values.replace(sample("namespace"), ".Release.Namespace");
        for name in ["imagePullSecret", "envSecret", "restartedAt"] {
            values.text(name);
        }
        values.map("env", ENV_ENTRY);
        values.map("nodeSelector", MAP_ENTRY);
        values
    }

    /// `mounted` names the values that reach the pods through a ConfigMap or a Secret.
    fn of_deployment(part: Part, default_replicas: u8, mounted: &str) -> Self {
        let mut values = Self::of_every_part(part);
        values
            .variables
            .push(format!("$replicas := .Values.replicas | default {default_replicas} | int"));
        values.switch("replicas", 2.into(), "gt $replicas 1");
        values.replace_whole(sample("replicas").into(), "$replicas");
        values
            .replace(sample("checksum"), format!("list {mounted} | toJson | sha256sum | trunc 12"));
        values.switch(
            "openShift",
            true.into(),
            ".Capabilities.APIVersions.Has \"security.openshift.io/v1\"",
        );
        values
    }

    fn of_hub_or_agent(part: Part) -> Self {
        let mut values =
            Self::of_deployment(part, 1, ".Values.outerCa .Values.database .Values.joinToken");
        values.text("clusterDomain");
        values.text("outerCa");
        values
    }

    pub(super) fn of_hub() -> Self {
        let mut values = Self::of_hub_or_agent(Part::Hub);
        values.url("url");
        for name in ["tlsSecret", "ingressHost", "ingressClass", "storageClass"] {
            values.text(name);
        }
        values.map("ingressAnnotations", MAP_ENTRY);
        values.map("serviceAnnotations", MAP_ENTRY);
        values.optional("disableLoadBalancer", true.into());
        values.optional("nodePort", 32123.into());
        values.replace_whole(32123.into(), ".Values.nodePort");
        values.always.insert("dbVolumeSize".to_owned(), "123Gi".into());
        values
            .replace("123Gi", format!(".Values.dbVolumeSize | default \"{DEFAULT_VOLUME_SIZE}\""));
        values.secret("database");
        values.variables.push(format!(
            "$databaseSecret := ternary .Values.databaseSecret \"{}\" (empty .Values.database)",
            database_secret()
        ));
        values.switch("databaseSecret", sample("databaseSecret").into(), "$databaseSecret");
        values.replace(sample("databaseSecret"), "$databaseSecret");
        values
    }

    pub(super) fn of_agent() -> Self {
        let mut values = Self::of_hub_or_agent(Part::Agent);
        values.url("hub");
        values.secret("joinToken");
        values.optional("noAdminBinding", true.into());
        values.variables.extend([
            "$groups := list".to_owned(),
            "range .Values.allowGroups }}{{ $groups = append $groups (print \"towline:\" (trimPrefix \"towline:\" .)) }}{{ end".to_owned(),
        ]);
        let group = format!("towline:{}", sample("allowGroups"));
        values.switch("allowGroups", json!([group]), "$groups");
        values.replace_whole(json!([group]), "toJson $groups");
        values.replace(group, "join \",\" $groups");
        for group in [Group::admins(), Group::addons()] {
            values.switch(group.as_str(), true.into(), format!("has \"{group}\" $groups"));
        }
        values
    }

    pub(super) fn of_edge() -> Self {
        let mut values = Self::of_deployment(Part::Edge, edge::DEFAULT_REPLICAS, ".Values.rules");
        values.with_default("class", &format!("{:?}", EdgeOptions::default().class()));
        for name in [
            "settingsNamespace",
            "nginxConfigmap",
            "defaultCertificate",
            "acmeEmail",
            "redisSecret",
            "loadBalancerClass",
        ] {
            values.text(name);
        }
        for name in ["defaultClass", "proxyProtocol", "accessLog"] {
            values.optional(name, true.into());
        }
        let directory = format!("https://{}/directory", sample("acmeDirectory"));
        values.optional("acmeDirectory", directory.as_str().into());
        values.replace(directory, ".Values.acmeDirectory");
        values.list("trustedProxies");
        values.list("publishAddress");
        values.map("rules", MAP_ENTRY);
        values.map("serviceAnnotations", MAP_ENTRY);
        values.optional("nodePorts", json!([32123, 32124]));
        values.replace_whole(32123.into(), "first .Values.nodePorts");
        values.replace_whole(32124.into(), "last .Values.nodePorts");
        values.first_independent = Some(values.switches.len());
        for name in [
            "geoipClaim",
            "listRefresh",
            "crowdsecSecret",
            "acmeDnsSecret",
            "acmeDnsWait",
            "otlpEndpoint",
            "otlpSecret",
            "otlpServiceName",
        ] {
            values.text(name);
        }
        values.optional("http3", true.into());
        values.ports("tcp", 32125, "- {name: \"tcp-{{ $key }}\", port: {{ $key }}, protocol: TCP}");
        values.ports("udp", 32126, "- {name: \"udp-{{ $key }}\", port: {{ $key }}, protocol: UDP}");
        values.list("dnsResolvers");
        values.list("acmeDnsZones");
        values
    }

    pub(super) fn of_balancer() -> Self {
        let mut values = Self::of_every_part(Part::Balancer);
        let pool: Pool = "sample=192.0.2.0/24".parse().unwrap();
        values.optional("pool", json!([pool]));
        values.replace(pool.to_string(), "join \";\" .Values.pool");
        values.text("class");
        let classes = ClassFilter { own: sample("class").parse().ok(), is_default: false };
        values.replace(
            classes.record_name(),
            "print \"towline-balancer-\" (sha256sum .Values.class | trunc 8)",
        );
        values.optional("defaultClass", true.into());
        // An interface's name has at most 15 characters.
        values.optional("interface", json!(["sample0"]));
        values.replace("sample0", "join \",\" .Values.interface");
        values.text("metallbNamespace");
        values.optional("asn", 31234.into());
        values.replace("31234", ".Values.asn | int64 | toString");
        values.optional("peer", json!([sample("peer")]));
        values.replace(sample("peer"), "join \";\" .Values.peer");
        values.optional("announce", json!(["sample=bgp"]));
        values.replace("sample=bgp", "join \",\" .Values.announce");
        values.optional("ignoreExcludeLabel", true.into());
        values.variables.push(format!(
            "$healthPort := .Values.healthPort | default {} | int",
            balancer::DEFAULT_HEALTH_PORT
        ));
        values.always.insert("healthPort".to_owned(), 32123.into());
        values.replace_whole(32123.into(), "$healthPort");
        values.replace("32123", "toString $healthPort");
        values
    }
}
