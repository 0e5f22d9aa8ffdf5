//! The lists that decide about clients, besides the plain lists of addresses.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use towline_proxy::reputation::{Entries, List, ListKind};

use super::Settings;
use super::country_groups::expand_groups;
use super::value::{Parsed, ValueError, expected, items};
use crate::endpoint_url::EndpointUrl;

const MAX_URLS: usize = 16;
const DEFAULT_DNSBL_ZONES: &str = "bl.blocklist.de sbl.spamhaus.org xbl.spamhaus.org";

/// The lists that BunkerWeb knows by a name.
const COMMUNITY_LISTS: [(&str, &str); 4] = [
    ("ip:danmeuk-tor-exit", "https://www.dan.me.uk/torlist/?exit"),
    (
        "ua:mitchellkrogza-bad-user-agents",
        "https://raw.githubusercontent.com/mitchellkrogza/nginx-ultimate-bad-bot-blocker/master/_generator_lists/bad-user-agents.list",
    ),
    (
        "ip:laurent-minne-data-shield-aggressive",
        "https://raw.githubusercontent.com/duggytuxy/Data-Shield_IPv4_Blocklist/refs/heads/main/prod_data-shield_ipv4_blocklist.txt",
    ),
    (
        "ip:laurent-minne-data-shield-critical",
        "https://raw.githubusercontent.com/duggytuxy/Data-Shield_IPv4_Blocklist/refs/heads/main/prod_critical_data-shield_ipv4_blocklist.txt",
    ),
];

/// What happens to the clients on a list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ListRole {
    Allow,
    Deny,
    /// They are denied too. These lists are chosen by name, apart from those of `Deny`.
    Community,
    DenyIgnore,
    /// They are refused, whatever the other lists and their switches say.
    Block,
    Exempt,
    CountryAllow,
    CountryDeny,
    CountryExempt,
    Dnsbl,
    DnsblExempt,
    ChallengeExempt,
    ChallengeOnly,
}

/// A list that a setting spells out.
#[derive(Clone)]
pub(crate) struct InlineList {
    text: Arc<str>,
    pub(crate) list: Arc<List>,
}

impl PartialEq for InlineList {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Debug for InlineList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl InlineList {
    /// Parses a value, which is `None` if it has no item. A pattern may contain commas, so only white
    /// space separates patterns.
    pub(super) fn parse(kind: ListKind, text: &str) -> Parsed<Option<Self>> {
        type InUse = HashMap<(ListKind, Arc<str>), Weak<List>>;
        /// A default applies to every route, and is compiled only once for all of them.
        static IN_USE: LazyLock<Mutex<InUse>> = LazyLock::new(Mutex::default);
        let items = match kind {
            ListKind::UserAgents | ListKind::Referers | ListKind::Paths => {
                text.split_whitespace().collect()
            }
            ListKind::Countries => expand_groups(text)?,
            _ => Vec::from_iter(items(text)),
        };
        if items.is_empty() {
            return Ok(None);
        }
        let text = Arc::<str>::from(items.join(" "));
        let mut in_use = IN_USE.lock();
        if let Some(list) = in_use.get(&(kind, text.clone())).and_then(Weak::upgrade) {
            return Ok(Some(Self { text, list }));
        }
        let list = Arc::new(List::of(kind, Entries::of_items(kind, &items)?));
        if in_use.len() == in_use.capacity() {
            in_use.retain(|_, list| list.strong_count() > 0);
        }
        in_use.insert((kind, text.clone()), Arc::downgrade(&list));
        Ok(Some(Self { text, list }))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ClientLists {
    pub(crate) inline: BTreeMap<(ListRole, ListKind), InlineList>,
    pub(crate) urls: BTreeMap<(ListRole, ListKind), Vec<EndpointUrl>>,
    pub(crate) has_dnsbl: bool,
    pub(crate) has_crowdsec: bool,
    /// Whether a route is served while one of its block lists has never been fetched.
    pub(crate) are_optional: bool,
    /// Whether a private address, which has no country, counts as being in no country that a rule is about.
    pub(crate) exempts_private: bool,
}

impl ClientLists {
    fn keys(&self) -> impl Iterator<Item = (ListRole, ListKind)> {
        self.inline.keys().chain(self.urls.keys()).copied()
    }
}

impl Settings {
    /// Returns whether the feature that a role belongs to is on.
    fn is_role_on(&self, role: ListRole) -> bool {
        use ListRole::*;
        let access = &self.access;
        match role {
            Allow => access.allow.is_on,
            Deny | Community | DenyIgnore => access.deny.is_on,
            Exempt => self.limits.exempt.is_on,
            Dnsbl | DnsblExempt => access.lists.has_dnsbl,
            ChallengeExempt | ChallengeOnly => access.challenge.mode.is_some(),
            Block | CountryAllow | CountryDeny | CountryExempt => true,
        }
    }

    /// Returns the role and the kind of each list whose feature is on.
    pub(crate) fn active_lists(&self) -> impl Iterator<Item = (ListRole, ListKind)> {
        self.access.lists.keys().filter(|(role, _)| self.is_role_on(*role))
    }

    /// Returns whether a list with one of these roles is on.
    pub(crate) fn has_lists(&self, roles: &[ListRole]) -> bool {
        self.active_lists().any(|(role, _)| roles.contains(&role))
    }

    /// Returns whether the allow list or the deny list has more than addresses that are spelt out.
    pub(crate) fn has_extended_lists(&self) -> bool {
        use ListRole::*;
        self.has_lists(&[Allow, Deny, Community, DenyIgnore])
    }

    /// Returns whether one of these lists, CrowdSec or the challenge refuses some clients.
    pub(crate) fn screens_clients(&self) -> bool {
        use ListRole::*;
        self.has_extended_lists()
            || self.has_lists(&[Block, CountryAllow, CountryDeny, Dnsbl])
            || self.access.lists.has_crowdsec
            || self.access.challenge.mode.is_some()
    }

    /// Turns a list's feature on if the list has got entries, and off if the feature has none left.
    fn follow_list(&mut self, role: ListRole, is_set: bool) {
        use ListRole::*;
        let has = |roles: &[_]| self.access.lists.keys().any(|(role, _)| roles.contains(&role));
        let has_others = match role {
            Allow => has(&[Allow]) || !self.access.allow.networks.is_empty(),
            Deny | Community => has(&[Deny, Community]) || !self.access.deny.networks.is_empty(),
            Exempt => has(&[Exempt]) || !self.limits.exempt.networks.is_empty(),
            _ => false,
        };
        let is_on = match role {
            Allow => &mut self.access.allow.is_on,
            Deny | Community => &mut self.access.deny.is_on,
            Exempt => &mut self.limits.exempt.is_on,
            Dnsbl => &mut self.access.lists.has_dnsbl,
            _ => return,
        };
        *is_on = is_set || *is_on && has_others;
    }

    pub(super) fn set_list(&mut self, role: ListRole, kind: ListKind, text: &str) -> Parsed<()> {
        let list = InlineList::parse(kind, text)?;
        let is_set = list.is_some();
        let was_set = self.access.lists.inline.remove(&(role, kind)).is_some();
        self.access.lists.inline.extend(list.map(|list| ((role, kind), list)));
        if is_set || was_set {
            self.follow_list(role, is_set);
        }
        Ok(())
    }

    pub(super) fn set_list_urls(
        &mut self,
        role: ListRole,
        kind: ListKind,
        text: &str,
    ) -> Parsed<()> {
        // A query may contain commas, so a comma separates only where a URL follows it.
        let text = text.replace(",http://", " http://").replace(",https://", " https://");
        let urls = text.split_whitespace().map(|url| url.trim_end_matches(',').parse());
        let urls: Vec<EndpointUrl> = urls.collect::<Result<_, _>>()?;
        if urls.len() > MAX_URLS {
            return Err(ValueError::TooMany { limit: MAX_URLS, things: "URLs" });
        }
        let is_set = !urls.is_empty();
        let was_set = self.access.lists.urls.remove(&(role, kind)).is_some();
        self.access.lists.urls.extend(is_set.then_some(((role, kind), urls)));
        if is_set || was_set {
            self.follow_list(role, is_set);
        }
        Ok(())
    }

    pub(super) fn set_community_lists(&mut self, text: &str) -> Parsed<()> {
        let is_known = |name: &str| COMMUNITY_LISTS.iter().any(|(known, _)| *known == name);
        if let Some(unknown) = items(text).find(|name| !is_known(name)) {
            return Err(expected("the name of a list, such as ip:danmeuk-tor-exit", unknown));
        }
        for (start, kind) in [("ip:", ListKind::Addresses), ("ua:", ListKind::UserAgents)] {
            let is_chosen =
                |name: &str| name.starts_with(start) && items(text).any(|item| item == name);
            let urls = COMMUNITY_LISTS.iter().filter(|(name, _)| is_chosen(name));
            let urls = Vec::from_iter(urls.map(|(_, url)| *url)).join(" ");
            self.set_list_urls(ListRole::Community, kind, &urls)?;
        }
        Ok(())
    }

    pub(super) fn switch_dnsbl(&mut self, is_on: bool) -> Parsed<()> {
        let (role, kind) = (ListRole::Dnsbl, ListKind::DnsblZones);
        if is_on && !self.access.lists.inline.contains_key(&(role, kind)) {
            self.set_list(role, kind, DEFAULT_DNSBL_ZONES)?;
        }
        self.access.lists.has_dnsbl = is_on;
        Ok(())
    }
}
