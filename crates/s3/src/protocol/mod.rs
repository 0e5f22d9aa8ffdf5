//! The S3 API. `s3s` routes requests, verifies their signatures and reads their XML, and this module does the rest.
//!
//! A request passes [`gate`], `s3s`, [`authorize`] and then one of the [`operations`]. POST forms and CORS
//! preflights are served without `s3s`, which would hold a form's whole file in memory.

mod access_log;
mod attributes;
mod authorize;
mod body;
mod chunked;
mod cors;
mod exchange;
mod form;
mod gate;
mod host;
mod operations;
mod upload;

use std::net::IpAddr;
use std::sync::Arc;

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use s3s::config::{S3Config, StaticConfigProvider};
use s3s::route::S3Route;
use s3s::service::{S3Service, S3ServiceBuilder};
use s3s::{Body, S3Error, S3Result};
use tokio::sync::Semaphore;

pub(crate) use self::access_log::LoggedBody;
use self::authorize::Authorizer;
use self::exchange::Exchange;
use self::host::Domains;
use crate::limits;
use crate::storage::Storage;

/// What all requests share.
struct Context {
    storage: Arc<Storage>,
    domains: Domains,
    /// Whether clients reach the service by TLS, which may end at a proxy.
    is_secure: bool,
    uploads: Semaphore,
    logs_requests: bool,
}

pub(crate) struct Protocol {
    context: Arc<Context>,
    service: S3Service,
}

pub(crate) struct ProtocolOptions {
    /// The domains under which a host name may begin with a bucket's name.
    pub(crate) domains: Vec<String>,
    pub(crate) is_secure: bool,
    pub(crate) logs_requests: bool,
}

fn error_response(error: S3Error) -> Response<Body> {
    error.to_http_response().unwrap_or_else(|_| {
        let mut response = Response::new(Body::empty());
        *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
        response
    })
}

impl Protocol {
    /// `admin` serves the requests that it matches, once their signatures have been verified.
    pub(crate) fn new(
        storage: Arc<Storage>,
        options: ProtocolOptions,
        admin: impl S3Route,
    ) -> Self {
        let context = Arc::new(Context {
            storage,
            domains: Domains::new(options.domains),
            is_secure: options.is_secure,
            uploads: Semaphore::new(limits::CONCURRENT_UPLOADS),
            logs_requests: options.logs_requests,
        });
        let mut config = S3Config::default();
        config.xml_max_body_size = limits::DOCUMENT_BYTES;
        // Forms never get there. If one did, it could not fill the memory.
        config.post_object_max_file_size = 0;
        config.form_max_fields_size = 0;
        let mut builder = S3ServiceBuilder::new(operations::Operations);
        builder.set_config(Arc::new(StaticConfigProvider::new(Arc::new(config))));
        builder.set_auth(Authorizer(context.clone()));
        builder.set_access(Authorizer(context.clone()));
        builder.set_host(context.domains.clone());
        builder.set_validation(host::BucketNames);
        builder.set_route(admin);
        Self { context, service: builder.build() }
    }

    async fn dispatch(
        &self,
        request: Request<Incoming>,
        exchange: &Arc<Exchange>,
    ) -> S3Result<Response<Body>> {
        let (mut head, incoming) = request.into_parts();
        let body = body::guard(incoming, &head.headers, exchange);
        if head.method == Method::OPTIONS {
            return cors::preflight(&head, exchange).await;
        }
        if head.headers.contains_key(header::ORIGIN) {
            cors::permit(&head, exchange).await?;
        }
        if form::is_form(&head) {
            return form::upload(head, body, exchange).await;
        }
        gate::admit(&mut head)?;
        head.extensions.insert(exchange.clone());
        let response = self.service.call(Request::from_parts(head, body)).await;
        response
            .map_err(|error| S3Error::with_source(s3s::S3ErrorCode::InternalError, error.into()))
    }

    pub(crate) async fn serve(
        &self,
        request: Request<Incoming>,
        source: IpAddr,
    ) -> Response<LoggedBody> {
        let exchange = Arc::new(Exchange::new(self.context.clone(), source, &request));
        let is_head = request.method() == Method::HEAD;
        let outcome =
            self.dispatch(request, &exchange).await.inspect_err(|error| exchange.note_error(error));
        // `s3s` calls any failure of a body an internal error.
        let mut response = match (outcome, exchange.take_body_failure()) {
            (Ok(response), _) if response.status().is_success() => response,
            (_, Some(error)) => {
                exchange.note_error(&error);
                error_response(error)
            }
            (Ok(response), None) => response,
            (Err(error), None) => error_response(error),
        };
        exchange.complete(&mut response);
        if is_head
            && response.status() == StatusCode::OK
            && response.headers().contains_key(header::CONTENT_RANGE)
        {
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
        }
        response.headers_mut().insert(header::SERVER, HeaderValue::from_static("towline"));
        access_log::track(response, exchange)
    }
}
