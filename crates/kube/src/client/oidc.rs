//! Renewing the ID token of a kubeconfig's user with `auth-provider: oidc`, as kubectl does.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use http::{Request, header};
use jiff::Timestamp;
use kube_client::config::AuthInfo;
use serde::Deserialize;
use serde_json::Value;
use towline_api::WebUrl;
use towline_pki::Certificate;
use towline_runtime::files;
use towline_runtime::web::WebClient;

use crate::error::{CredentialsError, Error};
use crate::manifest;

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// A token that expires sooner than this is renewed.
const EXPIRY_MARGIN: Duration = Duration::from_secs(10);

type Settings = HashMap<String, String>;

/// The fields that are read from a provider's discovery document, tokens and refusals.
#[derive(Default, Deserialize)]
struct ProviderResponse {
    token_endpoint: Option<String>,
    id_token: Option<String>,
    refresh_token: Option<String>,
    error: Option<String>,
}

fn is_current(token: &str) -> bool {
    #[derive(Deserialize)]
    struct Claims {
        exp: i64,
    }
    let expiry = || {
        let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        Timestamp::from_second(serde_json::from_slice::<Claims>(&payload).ok()?.exp).ok()
    };
    expiry().is_some_and(|expiry| Timestamp::now() + EXPIRY_MARGIN < expiry)
}

/// Renews the ID token of an OIDC user, if that is due. The new tokens are saved in the first of the
/// kubeconfig's `files` that has the user, since many providers accept a refresh token only once.
pub(crate) async fn renew_if_due(user: &mut AuthInfo, files: &[PathBuf]) -> Result<(), Error> {
    let Some(provider) = user.auth_provider.as_mut().filter(|provider| provider.name == "oidc")
    else {
        return Ok(());
    };
    let settings = &mut provider.config;
    let is_due = !settings.get(ID_TOKEN).is_some_and(|token| is_current(token));
    let Some(old_refresh_token) = settings.get(REFRESH_TOKEN).cloned().filter(|_| is_due) else {
        return Ok(());
    };
    let answer = refresh(settings, &old_refresh_token).await?;
    for (setting, token) in [(ID_TOKEN, answer.id_token), (REFRESH_TOKEN, answer.refresh_token)] {
        settings.extend(token.map(|token| (setting.to_owned(), token)));
    }
    if let Err(failure) = save(files, &old_refresh_token, settings) {
        tracing::warn!("cannot save the renewed ID token: {failure}");
    }
    Ok(())
}

async fn refresh(settings: &Settings, refresh_token: &str) -> Result<ProviderResponse, Error> {
    let setting = |name: &str| settings.get(name).map_or("", String::as_str);
    let web = WebClient::trusting(&authorities(settings)?);
    let ask = async |url: &str, request: http::request::Builder, body: String| {
        let url = url.parse().ok().filter(WebUrl::is_https);
        let url = url.ok_or(CredentialsError::IssuerScheme)?;
        let (status, body) = match web.send(&url, request, body).await {
            Ok(response) => response,
            Err(cause) => {
                return Err(
                    CredentialsError::IssuerUnreachable { url: Box::new(url), cause }.into()
                );
            }
        };
        let answer: ProviderResponse = serde_json::from_slice(&body).unwrap_or_default();
        if status.is_success() {
            Ok(answer)
        } else {
            let code = answer.error.unwrap_or_default();
            Err(CredentialsError::IssuerRefused { url: Box::new(url), status, code }.into())
        }
    };
    let issuer = setting("idp-issuer-url").trim_end_matches('/');
    let discovery = format!("{issuer}/.well-known/openid-configuration");
    let discovery = ask(&discovery, Request::builder(), String::new()).await?;
    let endpoint = discovery.token_endpoint.as_deref().unwrap_or_default();

    let id = setting("client-id");
    let secret = setting("client-secret");
    let encode = |pairs: &[(&str, &str)]| {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
    };
    let mut fields = vec![("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
    let post =
        || Request::post("/").header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
    // As with kubectl, the client's secret is sent in the header, and then in the form if that is refused.
    if !secret.is_empty() {
        let login = BASE64_STANDARD.encode(encode(&[(id, secret)]).replacen('=', ":", 1));
        let request = post().header(header::AUTHORIZATION, format!("Basic {login}"));
        if let Ok(answer) = ask(endpoint, request, encode(&fields)).await {
            return Ok(answer);
        }
        fields.push(("client_secret", secret));
    }
    fields.push(("client_id", id));
    ask(endpoint, post(), encode(&fields)).await
}

fn authorities(settings: &Settings) -> Result<Vec<Certificate>, CredentialsError> {
    let given = |name| settings.get(name).filter(|value| !value.is_empty());
    if let Some(data) = given("idp-certificate-authority-data") {
        let pem = BASE64_STANDARD.decode(data).unwrap_or_default();
        return Certificate::all_from_pem(&String::from_utf8_lossy(&pem))
            .map_err(CredentialsError::IssuerCa);
    }
    given("idp-certificate-authority").map_or(Ok(Vec::new()), |path| {
        files::read_certificates(path.as_ref()).map_err(CredentialsError::IssuerCaFile)
    })
}

fn save(
    paths: &[PathBuf],
    old_refresh_token: &str,
    settings: &Settings,
) -> Result<(), towline_runtime::Failure> {
    for path in paths {
        let documents = manifest::values(&path.to_string_lossy(), &files::read_text(path)?)?;
        let Ok([mut kubeconfig]) = <[Value; 1]>::try_from(documents) else { continue };
        let users = kubeconfig.get_mut("users").and_then(Value::as_array_mut).into_iter().flatten();
        let mut configs = users.filter_map(|user| user.pointer_mut("/user/auth-provider/config"));
        if let Some(config) = configs.find(|config| config[REFRESH_TOKEN] == old_refresh_token) {
            *config = serde_json::json!(settings);
            return Ok(files::write_config(
                path,
                &towline_runtime::yaml::write_for_kubectl(&kubeconfig),
            )?);
        }
    }
    Ok(())
}
