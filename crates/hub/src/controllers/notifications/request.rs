//! The HTTP request that tells one Notifier of one event.

use bytes::Bytes;
use http::{Request, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use towline_api::objects::{CommitStatus, Event, EventType, Forge, Kind, Notifier, Webhook};
use towline_api::v1::page::PAGE_HOME;
use towline_api::{HubUrl, WebUrl};

/// GitHub's limit on a status's description.
const MAX_DESCRIPTION_CHARS: usize = 140;

/// A URL, the headers for it, and a body.
type Parts = (String, Vec<(&'static str, String)>, String);

/// Returns the page's view of the object.
fn link(hub: &HubUrl, event: &Event) -> String {
    if event.request.is_some() {
        return format!("{hub}{PAGE_HOME}#access");
    }
    let addon = (event.object.kind == Kind::Addon).then(|| format!("?addon={}", event.object.name));
    format!("{hub}{PAGE_HOME}#addons{}", addon.unwrap_or_default())
}

fn to_webhook(webhook: &Webhook, hub: &HubUrl, event: &Event) -> Parts {
    // Slack reads `<!channel>` and `<URL|label>` in a text, and Mattermost reads `@channel`.
    let text = match event.request {
        // A reason is a user's own text, and Mattermost would show `[label](URL)` as a link.
        Some(_) => format!("{} {}", event.message.replace("](", "] ("), link(hub, event)),
        None => format!("{} {}", event.object, event.message),
    };
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let text = ["channel", "all", "here"]
        .iter()
        .fold(text, |text, word| text.replace(&format!("@{word}"), &format!("@\u{200b}{word}")));
    let body = json!({"text": text, "event": event, "url": link(hub, event)}).to_string();
    let signature = webhook
        .secret
        .iter()
        .map(|secret| towline_pki::hmac_sha256(secret.expose().as_bytes(), body.as_bytes()));
    let mut headers =
        Vec::from_iter(signature.map(|digest| ("x-signature", format!("sha256={digest}"))));
    headers.push(("x-towline-delivery", event.id.to_string()));
    (webhook.url.expose().to_owned(), headers, body)
}

fn api_url(forge: &CommitStatus) -> String {
    let server = forge.url.url().origin().ascii_serialization();
    match (&forge.api, forge.provider) {
        (Some(api), _) => api.as_str().trim_end_matches('/').to_owned(),
        (None, Forge::GitHub) if server == "https://github.com" => {
            "https://api.github.com".to_owned()
        }
        (None, Forge::GitHub) => format!("{server}/api/v3"),
        (None, Forge::GitLab) => format!("{server}/api/v4"),
        (None, Forge::Gitea) => format!("{server}/api/v1"),
    }
}

fn to_forge(forge: &CommitStatus, hub: &HubUrl, event: &Event) -> Option<Parts> {
    let origin = event.origin.as_ref()?;
    let commit = origin.commit.as_ref()?;
    let (on_github, on_gitlab) = match event.event_type {
        EventType::Started => ("pending", "running"),
        // GitLab refuses a state that the commit already has.
        EventType::AwaitsApproval if forge.provider == Forge::GitLab => return None,
        EventType::AwaitsApproval => ("pending", "running"),
        EventType::RolledOut | EventType::SourceRecovered => ("success", "success"),
        EventType::Failed | EventType::SourceFailed => ("failure", "failed"),
        EventType::Replaced => ("error", "canceled"),
        EventType::RolledBack
        | EventType::AccessRequested
        | EventType::AccessApproved
        | EventType::AccessDenied
        | EventType::EmergencyAccess => return None,
    };
    let cause =
        event.message.split_once(": ").filter(|_| on_github == "failure").map(|(_, cause)| cause);
    let description: String =
        cause.unwrap_or(&event.message).chars().take(MAX_DESCRIPTION_CHARS).collect();
    let context = format!("towline/{}", event.object);
    let mut body: Value = json!({"state": on_github, "description": description, "target_url": link(hub, event), "context": context});
    let repository = origin.url.repository();
    let path = match forge.provider {
        Forge::GitHub | Forge::Gitea => format!("repos/{repository}"),
        Forge::GitLab => {
            body["state"] = on_gitlab.into();
            format!("projects/{}", utf8_percent_encode(&repository, NON_ALPHANUMERIC))
        }
    };
    let login = ("authorization", format!("Bearer {}", forge.token.expose()));
    Some((format!("{}/{path}/statuses/{commit}", api_url(forge)), vec![login], body.to_string()))
}

/// Returns `None` if there is nothing to tell, or if no valid request can tell it.
pub(super) fn request(
    notifier: &Notifier,
    hub: &HubUrl,
    event: &Event,
) -> Option<(WebUrl, Result<Request<Bytes>, http::Error>)> {
    let (url, headers, body) = match (&notifier.webhook, &notifier.commit_status) {
        (Some(webhook), _) => to_webhook(webhook, hub, event),
        (None, forge) => to_forge(forge.as_ref()?, hub, event)?,
    };
    let start = Request::post("/").header(header::CONTENT_TYPE, "application/json");
    let request =
        headers.into_iter().fold(start, |request, (name, value)| request.header(name, value));
    Some((url.parse().ok()?, request.body(body.into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(notifier: Value, event_type: &str) -> (String, Value) {
        let origin = json!({"url": "git@forge.example:acme/sub/fleet.git", "commit": "c0ffee"});
        let event = json!({
            "id": "0123456789abcdef", "time": "2030-01-01T00:00:00Z", "type": event_type, "origin": origin,
            "object": {"kind": "Addon", "name": "web"}, "message": "has failed: <!channel> & @all",
        });
        let (url, request) = request(
            &serde_json::from_value(notifier).unwrap(),
            &"https://hub.example".parse().unwrap(),
            &serde_json::from_value(event).unwrap(),
        )
        .unwrap();
        (url.to_string(), serde_json::from_slice(request.unwrap().body()).unwrap())
    }

    #[test]
    fn each_forge_gets_its_own_path_and_states() {
        for (provider, server, path, state) in [
            ("github", "github.com", "https://api.github.com/repos/acme/sub/fleet", "failure"),
            (
                "github",
                "forge.example",
                "https://forge.example/api/v3/repos/acme/sub/fleet",
                "failure",
            ),
            (
                "gitlab",
                "forge.example",
                "https://forge.example/api/v4/projects/acme%2Fsub%2Ffleet",
                "failed",
            ),
            (
                "gitea",
                "forge.example:3000",
                "https://forge.example:3000/api/v1/repos/acme/sub/fleet",
                "failure",
            ),
        ] {
            let forge = json!({"provider": provider, "url": format!("https://{server}/acme"), "token": "t"});
            let (url, body) = sent(json!({"commitStatus": forge}), "failed");
            assert_eq!(url, format!("{path}/statuses/c0ffee"));
            assert_eq!([&body["state"], &body["context"]], [state, "towline/addon/web"]);
        }
    }

    #[test]
    fn a_message_cannot_call_a_whole_channel() {
        let (_, body) = sent(json!({"webhook": {"url": "https://chat.example/hook"}}), "failed");
        assert_eq!(body["text"], "addon/web has failed: &lt;!channel&gt; &amp; @\u{200b}all");
    }
}
