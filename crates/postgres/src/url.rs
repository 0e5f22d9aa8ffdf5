//! A `postgres://` URL and the `PG` variables, read as libpq reads them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::ChannelBinding;
use towline_api::{ParseError, printable};

/// The value of `sslrootcert` that stands for the system's CAs.
pub(crate) const SYSTEM_ROOTS: &str = "system";
const DEFAULT_PORT: u16 = 5432;
const DEFAULT_SOCKET_DIRECTORY: &str = "/var/run/postgresql";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The shorter timeout for a URL with several hosts, which leaves a call time to try the next host.
const CONNECT_TIMEOUT_AMONG_SEVERAL: Duration = Duration::from_secs(2);

/// Each parameter that is understood, with the variable that gives its default.
const PARAMETERS: &[(&str, &str)] = &[
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("application_name", "PGAPPNAME"),
    ("options", "PGOPTIONS"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
];

type Settings = BTreeMap<&'static str, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
pub(crate) struct Host {
    /// A host name, an address, or the folder of a Unix socket.
    pub(crate) name: String,
    /// The address to dial instead of resolving the name.
    pub(crate) address: Option<IpAddr>,
    pub(crate) port: u16,
}

impl Host {
    pub(crate) fn is_socket(&self) -> bool {
        self.name.starts_with('/')
    }
}

/// A `postgres://` URL. It shows as its hosts and database alone, since it may hold a password.
#[derive(Clone)]
pub struct PostgresUrl {
    /// The servers to try. There is at least one.
    pub(crate) hosts: Vec<Host>,
    pub(crate) user: String,
    pub(crate) database: String,
    pub(crate) ssl_mode: SslMode,
    pub(crate) channel_binding: ChannelBinding,
    pub(crate) connect_timeout: Duration,
    settings: Settings,
    has_password: bool,
}

impl PostgresUrl {
    /// Returns the first server's host and port, or `None` if that server is reached by a Unix socket.
    pub fn host_and_port(&self) -> Option<(&str, u16)> {
        self.hosts.first().filter(|host| !host.is_socket()).map(|host| (&*host.name, host.port))
    }

    /// Whether the URL's own text holds a password.
    pub fn has_password(&self) -> bool {
        self.has_password
    }

    pub(crate) fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str)
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = self.hosts.iter().map(|host| format!("{}:{}", host.name, host.port));
        write!(f, "postgres://{}/{}", hosts.collect::<Vec<_>>().join(","), self.database)
    }
}

fn wrong_form() -> ParseError {
    ParseError::new(
        "write it as postgres://USER@HOST:PORT/NAME, and percent-encode any @, /, # or ? in a password",
    )
}

fn split_off(text: &str, mark: char) -> (&str, &str) {
    text.split_once(mark).unwrap_or((text, ""))
}

/// Parses a URL into its settings. No error quotes a value, which may be part of an unencoded password.
fn settings_in(text: &str) -> Result<Settings, ParseError> {
    let rest = text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://"));
    let (rest, query) = split_off(rest.ok_or_else(wrong_form)?, '?');
    let (authority, database) = split_off(rest, '/');
    let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
    if text.contains('#') || database.contains('@') {
        return Err(wrong_form());
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = servers
        .split(',')
        .map(|server| match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((address, port)) => (address, port.trim_start_matches(':')),
            None => split_off(server, ':'),
        })
        .unzip();
    let (user, password) = split_off(login, ':');
    let hosts = hosts.join(",");
    let ports = ports.join(",");
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| split_off(pair, '='));
    let mut settings = Settings::new();
    for (name, value) in parts.into_iter().chain(pairs) {
        let Some((known, _)) = PARAMETERS.iter().find(|(known, _)| *known == name) else {
            if query.contains('@') {
                return Err(wrong_form());
            }
            let known: Vec<_> = PARAMETERS.iter().map(|(known, _)| *known).collect();
            let name = printable(name, 40);
            let known = known.join(", ");
            return Err(ParseError::new(format!("its parameter \"{name}\" is none of {known}")));
        };
        if !value.is_empty() {
            let value = percent_decode_str(value).decode_utf8().map_err(|_| wrong_form())?;
            settings.insert(known, value.into_owned());
        }
    }
    Ok(settings)
}

fn hosts_in(settings: &Settings) -> Result<Vec<Host>, ParseError> {
    let list = |name| settings.get(name).map_or(Vec::new(), |list| list.split(',').collect());
    let names = list("host");
    let addresses = list("hostaddr");
    let ports = list("port");
    let count = names.len().max(addresses.len()).max(1);
    if ![0, count].contains(&addresses.len()) || ![0, 1, count].contains(&ports.len()) {
        return Err(ParseError::new("it must have as many ports and hostaddrs as hosts"));
    }
    let host = |index: usize| {
        let given = |list: &[&'_ str]| {
            list.get(index)
                .or(list.first())
                .map(|item| item.to_string())
                .filter(|item| !item.is_empty())
        };
        let default = if std::fs::exists(DEFAULT_SOCKET_DIRECTORY).ok()? {
            DEFAULT_SOCKET_DIRECTORY
        } else {
            "localhost"
        };
        Some(Host {
            name: given(&names).or(given(&addresses)).unwrap_or(default.to_owned()),
            address: given(&addresses).map(|text| text.parse()).transpose().ok()?,
            port: given(&ports).map_or(Ok(DEFAULT_PORT), |text| text.parse()).ok()?,
        })
    };
    let hosts = (0..count).map(host).collect::<Option<_>>();
    hosts.ok_or_else(|| ParseError::new("its port or its hostaddr is wrong"))
}

/// Looks a setting's value up in `choices`. Returns `None` if the setting is absent.
fn choose<T: Copy>(
    settings: &Settings,
    name: &str,
    choices: &[(&str, T)],
) -> Result<Option<T>, ParseError> {
    let Some(given) = settings.get(name) else { return Ok(None) };
    let found = choices.iter().find(|(word, _)| word == given).map(|(_, meaning)| Some(*meaning));
    found.ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        ParseError::new(format!("its {name} is none of {}", words.join(", ")))
    })
}

fn ssl_mode_in(settings: &Settings) -> Result<SslMode, ParseError> {
    let modes = [
        ("disable", SslMode::Disable),
        ("allow", SslMode::Allow),
        ("prefer", SslMode::Prefer),
        ("require", SslMode::Require),
        ("verify-ca", SslMode::VerifyCa),
        ("verify-full", SslMode::VerifyFull),
    ];
    let trusts_the_system = settings.get("sslrootcert").is_some_and(|roots| roots == SYSTEM_ROOTS);
    match (choose(settings, "sslmode", &modes)?, trusts_the_system) {
        (None | Some(SslMode::VerifyFull), true) => Ok(SslMode::VerifyFull),
        (Some(_), true) => Err(ParseError::new(
            "anyone can get a certificate from the system's CAs, so sslrootcert=system needs sslmode=verify-full",
        )),
        (mode, false) => Ok(mode.unwrap_or(SslMode::Prefer)),
    }
}

impl FromStr for PostgresUrl {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut settings = settings_in(text.trim())?;
        let has_password = settings.contains_key("password");
        for (name, variable) in PARAMETERS {
            if let Some(value) = std::env::var(variable).ok().filter(|value| !value.is_empty()) {
                settings.entry(name).or_insert(value);
            }
        }
        // A hub always looks for a server that takes writes.
        choose(
            &settings,
            "target_session_attrs",
            &["any", "read-write", "primary"].map(|word| (word, ())),
        )?;
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        let hosts = hosts_in(&settings)?;
        let connect_timeout = match settings.get("connect_timeout").map(|text| text.parse()) {
            Some(Err(_)) => {
                return Err(ParseError::new("its connect_timeout is no number of seconds"));
            }
            Some(Ok(seconds @ 1..)) => Duration::from_secs(seconds),
            _ if hosts.len() > 1 => CONNECT_TIMEOUT_AMONG_SEVERAL,
            _ => CONNECT_TIMEOUT,
        };
        // As in libpq, the default is the name of the operating system's user.
        let user = settings.get("user").cloned().or_else(|| whoami::username().ok());
        let user = user.ok_or_else(|| ParseError::new("it names no user"))?;
        Ok(Self {
            hosts,
            database: settings.get("dbname").unwrap_or(&user).clone(),
            user,
            ssl_mode: ssl_mode_in(&settings)?,
            channel_binding: choose(&settings, "channel_binding", &bindings)?
                .unwrap_or(ChannelBinding::Prefer),
            connect_timeout,
            settings,
            has_password,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_ports_and_parameters_are_read() {
        for (text, shown) in [
            ("postgres://u:hunter2@db:6432/hub?sslmode=require", "db:6432/hub"),
            ("postgresql://u@a,[::1]:2/hub?target_session_attrs=primary", "a:5432,::1:2/hub"),
            ("postgres://u@db", "db:5432/u"),
            ("postgres:///hub?host=/run/pg&user=u&port=7", "/run/pg:7/hub"),
            ("postgres://u@%2Frun%2Fpg/a%20b", "/run/pg:5432/a b"),
        ] {
            let url: PostgresUrl = text.parse().unwrap();
            assert_eq!(url.to_string(), format!("postgres://{shown}"));
        }
    }

    #[test]
    fn no_password_is_shown_in_what_is_wrong_with_a_url() {
        for bad in [
            "mysql://u:hunter2@db/hub",
            "postgres://u:12/hunter2@db/hub",
            "postgres://u:12#hunter2@db/hub",
            "postgres://u:12?hunter2@db/hub",
            "postgres://u@db/hub?sslmode=hunter2",
            "postgres://u:hunter2/hub",
            "hunter2",
        ] {
            let refusal = bad.parse::<PostgresUrl>().err().unwrap();
            assert!(!refusal.to_string().contains("hunter2"), "{bad}");
        }
    }
}
