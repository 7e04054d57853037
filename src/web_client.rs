//! An HTTP client for one configured address: a remote server's, or a webhook's.

use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Url, redirect};
use rustls_platform_verifier::BuilderVerifierExt;

use crate::model::{Error, ErrorKind};

const CONNECT_PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct WebClient {
    pub(crate) client: reqwest::Client,
    pub(crate) url: Url,
    pub(crate) has_credentials: bool,
}

impl WebClient {
    pub(crate) fn new(url: &str, configured: &[(String, String)]) -> Result<WebClient, Error> {
        // Neither is quoted, since both may hold secrets.
        let url = Url::parse(url)
            .map_err(|error| Error::new(ErrorKind::Config, format!("its `url` is invalid: {error}")))?;
        let mut headers = HeaderMap::new();
        for (name, value) in configured {
            let parsed = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
            let (name, mut value) = parsed
                .ok_or_else(|| Error::new(ErrorKind::Config, format!("its header {name:?} is invalid")))?;
            value.set_sensitive(true);
            headers.append(name, value);
        }
        let has_credentials = headers.contains_key(AUTHORIZATION);
        Ok(WebClient { client: client(&url, headers)?, url, has_credentials })
    }
}

fn client(url: &Url, headers: HeaderMap) -> Result<reqwest::Client, Error> {
    // The provider is named here, since installing a default one would change an embedder's TLS.
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions();
    let tls = tls.and_then(|tls| match url.scheme() {
        "https" => tls.with_platform_verifier(),
        _ => Ok(tls.with_root_certificates(rustls::RootCertStore::empty())),
    });
    let origin = url.origin();
    // The configured headers are for this origin only.
    let redirects = redirect::Policy::custom(move |attempt| {
        if attempt.url().origin() == origin && attempt.previous().len() < 5 {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls.map_err(|error| Error::io("set up TLS", error))?.with_no_client_auth())
        .user_agent(concat!("toolbay/", env!("CARGO_PKG_VERSION")))
        .default_headers(headers)
        .redirect(redirects)
        .connect_timeout(CONNECT_PATIENCE)
        .build()
        .map_err(|error| Error::io("set up an HTTP client", error))
}
