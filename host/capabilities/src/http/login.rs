//! Logins whose headers change: OAuth2's tokens, and Amazon's signatures. The connector sees none of them.

use std::time::{Duration, Instant};

use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequest;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap};
use reqwest::{Method, Url};
use schemars::JsonSchema;
use serde::Deserialize;
use weir_contract::{Error, Result};

const USUAL_LIFETIME: u64 = 3600;
const MOST_HEAD_START: Duration = Duration::from_secs(300);

#[derive(Deserialize, JsonSchema)]
pub struct OAuth {
    /// Where tokens come from. The default is v1/oauth/tokens under the endpoint's URL.
    token_url: Option<String>,
    client_id: Option<String>,
    client_secret: String,
    /// The default is "catalog".
    scope: Option<String>,
    audience: Option<String>,
}

pub struct Tokens {
    url: Url,
    form: String,
    /// With when to renew it.
    current: Mutex<Option<(String, Instant)>>,
}

#[derive(Deserialize)]
struct Grant {
    access_token: String,
    expires_in: Option<u64>,
}

impl Tokens {
    pub fn new(settings: OAuth, endpoint: &str) -> Result<Self> {
        let url = super::parse(&settings.token_url.unwrap_or_else(|| format!("{endpoint}/v1/oauth/tokens")))?;
        let fields = [
            ("grant_type", Some("client_credentials".to_owned())),
            ("client_id", settings.client_id),
            ("client_secret", Some(settings.client_secret)),
            ("scope", settings.scope.or(Some("catalog".into()))),
            ("audience", settings.audience),
        ];
        let field = |(name, value): (&str, Option<String>)| {
            Some(format!("{name}={}", utf8_percent_encode(value?.trim(), NON_ALPHANUMERIC)))
        };
        Ok(Self {
            url,
            form: Vec::from_iter(fields.into_iter().filter_map(field)).join("&"),
            current: Mutex::default(),
        })
    }

    /// The server has refused the token.
    pub fn forget(&self) {
        *self.current.lock() = None;
    }

    pub async fn current(&self, client: &reqwest::Client) -> Result<String> {
        if let Some((token, _)) = self.current.lock().clone().filter(|(_, due)| Instant::now() < *due) {
            return Ok(token);
        }
        let place = super::public(&self.url);
        let failed = |error: reqwest::Error| {
            Error::transient(format!("can't get a token from {place}: {}", crate::innermost(&error.without_url())))
        };
        let request = client
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(self.form.clone());
        let asked_at = Instant::now();
        let answer = request.send().await.map_err(failed)?;
        let status = answer.status();
        let body = answer.bytes().await.map_err(failed)?;
        let Some(grant) = serde_json::from_slice::<Grant>(&body).ok().filter(|_| status.is_success()) else {
            let message = format!("{place} gave no token, with the status {}", status.as_u16());
            let is_passing = status.is_server_error() || status.as_u16() == 429;
            return Err(if is_passing {
                Error::transient(message)
            } else {
                Error::config(format!("{message}: check client.oauth"))
            });
        };
        let lifetime = Duration::from_secs(grant.expires_in.unwrap_or(USUAL_LIFETIME).min(86_400));
        *self.current.lock() =
            Some((grant.access_token.clone(), asked_at + lifetime - (lifetime / 10).min(MOST_HEAD_START)));
        Ok(grant.access_token)
    }
}

/// Keys that are left out come from the `AWS_*` environment variables.
#[derive(Deserialize, JsonSchema)]
pub struct SigV4 {
    region: String,
    /// Such as "glue" or "s3tables". The default is "execute-api".
    service: Option<String>,
    access_key_id: Option<String>,
    secret_access_key: Option<String>,
    session_token: Option<String>,
}

pub struct Signer {
    keys: AwsCredential,
    service: String,
    region: String,
}

impl Signer {
    pub fn new(settings: SigV4) -> Result<Self> {
        let given = [settings.access_key_id, settings.secret_access_key, settings.session_token];
        let inherited =
            || ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(|name| std::env::var(name).ok());
        let [Some(key_id), Some(secret_key), token] = (if given[0].is_some() { given } else { inherited() }) else {
            return Err(crate::endpoint::bad_setting("sigv4", "needs access_key_id and secret_access_key"));
        };
        let service = settings.service.unwrap_or("execute-api".into());
        Ok(Self { keys: AwsCredential { key_id, secret_key, token }, service, region: settings.region })
    }

    pub fn sign(&self, method: &Method, url: &Url, mut headers: HeaderMap, body: &[u8]) -> Result<HeaderMap> {
        if let Some(own) = headers.remove(AUTHORIZATION) {
            headers.insert("original-authorization", own);
        }
        let mut request = HttpRequest::new(body.to_vec().into());
        *request.uri_mut() = url.as_str().parse().map_err(Error::internal)?;
        *request.method_mut() = method.clone();
        *request.headers_mut() = headers;
        let signed = AwsAuthorizer::new(&self.keys, &self.service, &self.region).try_authorize(&mut request, None);
        signed.map_err(|_| crate::endpoint::bad_setting("sigv4", "has a character that a header can't have"))?;
        Ok(request.into_parts().0.headers)
    }
}
