//! Uploads from HTML forms. The fields are checked before the file is read, and the file is streamed.

mod policy;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_TYPE, ETAG, HOST, LOCATION};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use multer::{Field, Multipart};
use percent_encoding::utf8_percent_encode;
use s3s::dto::{PostResponse, Tagging};
use s3s::{Body, S3Error, S3Result, s3_error};

use super::attributes::{STORED_HEADERS, tags_of_set};
use super::authorize::{Call, Caller, Target};
use super::exchange::Exchange;
use super::gate;
use super::operations::KEY_ESCAPES;
use super::upload::{Expected, too_large};
use crate::catalog::keys;
use crate::catalog::objects::WriteCondition;
use crate::policy::Action;
use crate::{limits, xml};

/// The fields of a form, under their names in lower case.
type Fields = BTreeMap<String, String>;

/// The parser reads ahead of the fields by up to this much.
const READ_AHEAD_BYTES: u64 = 1 << 20;

pub(super) fn is_form(request: &Parts) -> bool {
    let is_multipart = |value: &HeaderValue| {
        value.as_bytes().to_ascii_lowercase().starts_with(b"multipart/form-data")
    };
    request.method == Method::POST && request.headers.get_all(CONTENT_TYPE).iter().any(is_multipart)
}

fn malformed(error: multer::Error) -> S3Error {
    s3_error!(MalformedPOSTRequest, "The form is malformed: {error}.")
}

/// Reads the fields up to the file.
async fn read_fields(form: &mut Multipart<'static>) -> S3Result<(Fields, Field<'static>)> {
    let mut fields = Fields::new();
    let mut size = 0;
    loop {
        let field = form.next_field().await.map_err(malformed)?;
        let field =
            field.ok_or_else(|| s3_error!(InvalidArgument, "The form has no field \"file\"."))?;
        let name = field.name().unwrap_or_default().to_lowercase();
        if name == "file" {
            return Ok((fields, field));
        }
        let value = field.text().await.map_err(malformed)?;
        size += (name.len() + value.len()) as u64;
        if size > limits::FORM_BYTES {
            return Err(s3_error!(
                MaxPostPreDataLengthExceededError,
                "The fields before the file hold at most 64 KiB."
            ));
        }
        if fields.insert(name, value).is_some() {
            return Err(s3_error!(InvalidArgument, "The form has two fields of the same name."));
        }
    }
}

/// Returns the headers with which a PUT would say what the fields say.
fn as_headers(fields: &Fields, request: &Parts) -> S3Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for name in ["referer", "user-agent"] {
        headers.extend(
            request.headers.get(name).map(|value| (HeaderName::from_static(name), value.clone())),
        );
    }
    for (name, value) in
        fields.iter().filter(|(name, _)| !policy::SIGNATURE_FIELDS.contains(&name.as_str()))
    {
        let (name, value) = match name.as_str() {
            "acl" => ("x-amz-acl", value.clone()),
            "tagging" => {
                let tags = tags_of_set(xml::read::<Tagging>(value)?.tag_set, limits::OBJECT_TAGS)?;
                (
                    "x-amz-tagging",
                    form_urlencoded::Serializer::new(String::new()).extend_pairs(tags).finish(),
                )
            }
            name if name.starts_with("x-amz-")
                || name == "content-md5"
                || STORED_HEADERS.contains(&name) =>
            {
                (name, value.clone())
            }
            _ => continue,
        };
        gate::check_known(name)?;
        let invalid = || s3_error!(InvalidArgument, "The field {name} cannot be a header.");
        headers.insert(
            HeaderName::try_from(name).map_err(|_| invalid())?,
            value.into_bytes().try_into().map_err(|_| invalid())?,
        );
    }
    Ok(headers)
}

fn respond(
    fields: &Fields,
    call: &Call,
    request: &Parts,
    key: &str,
    etag: &str,
) -> S3Result<Response<Body>> {
    let etag = format!("\"{etag}\"");
    let bucket = call.bucket().name.as_str();
    let scheme = if call.exchange().context.is_secure { "https" } else { "http" };
    let host = request.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let path = request.uri.path().trim_end_matches('/');
    let location = format!("{scheme}://{host}{path}/{}", utf8_percent_encode(key, KEY_ESCAPES));
    let redirect = fields
        .get("success_action_redirect")
        .or(fields.get("redirect"))
        .filter(|url| !url.is_empty());
    let response = Response::builder().header(ETAG, &etag);
    let response = match (redirect, fields.get("success_action_status").map(String::as_str)) {
        (Some(url), _) => {
            let mut query = form_urlencoded::Serializer::new(String::new());
            let query =
                query.extend_pairs([("bucket", bucket), ("key", key), ("etag", &etag)]).finish();
            let url = utf8_percent_encode(url, percent_encoding::CONTROLS).to_string();
            let separator = if url.contains('?') { '&' } else { '?' };
            response
                .status(StatusCode::SEE_OTHER)
                .header(LOCATION, format!("{url}{separator}{query}"))
                .body(Body::empty())
        }
        (None, Some("201")) => {
            let document =
                xml::write(&PostResponse { location: &location, bucket, key, etag: &etag })?;
            response
                .status(StatusCode::CREATED)
                .header(LOCATION, &location)
                .header(CONTENT_TYPE, "application/xml")
                .body(document.into())
        }
        (None, status) => {
            let status =
                if status == Some("200") { StatusCode::OK } else { StatusCode::NO_CONTENT };
            response.status(status).header(LOCATION, &location).body(Body::empty())
        }
    };
    response.map_err(S3Error::internal_error)
}

/// Passes a body to the parser, which takes whatever is ready. So that it holds little, the stream pauses after
/// each piece, and ends with an error once `room` is used up.
fn parser(body: Body, boundary: String, room: Arc<AtomicU64>) -> Multipart<'static> {
    let paced = body.and_then(move |piece| {
        let take = |left: u64| left.checked_sub(piece.len() as u64);
        let fits = room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok();
        async move {
            tokio::task::yield_now().await;
            if fits { Ok(piece) } else { Err("the form is too long".into()) }
        }
    });
    // The parser rejects a form whose first boundary and end it reads at once.
    let pause = stream::once(tokio::task::yield_now()).flat_map(|()| stream::empty());
    Multipart::new(paced.chain(pause), boundary)
}

pub(super) async fn upload(
    request: Parts,
    body: Body,
    exchange: &Arc<Exchange>,
) -> S3Result<Response<Body>> {
    let (bucket, rest) = exchange.context.domains.split(&request);
    exchange.state().operation = Some("PostObject");
    exchange.state().bucket = Some(bucket.clone());
    if !rest.is_empty() {
        return Err(s3_error!(
            MethodNotAllowed,
            "A form is posted to the bucket, and not to an object."
        ));
    }
    let content_type = request.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = multer::parse_boundary(content_type.unwrap_or_default()).map_err(malformed)?;
    let room = Arc::new(AtomicU64::new(limits::FORM_BYTES + READ_AHEAD_BYTES));
    let mut form = parser(body, boundary, room.clone());
    let (mut fields, file) = read_fields(&mut form).await?;

    let key = fields.get_mut("key").filter(|key| !key.is_empty());
    let key = key.ok_or_else(|| {
        s3_error!(InvalidArgument, "The form needs the field \"key\" before its file.")
    })?;
    let file_name =
        file.file_name().unwrap_or_default().rsplit(['/', '\\']).next().unwrap_or_default();
    *key = key.replace("${filename}", file_name);
    let key = key.clone();
    if !(1..=limits::KEY_BYTES).contains(&key.len()) {
        return Err(s3_error!(KeyTooLongError, "A key has 1 to 1,024 bytes."));
    }
    exchange.state().object = Some(key.clone());
    let storage = &exchange.context.storage;
    let access_key_id = policy::verify_signature(&fields, &storage.key)?;
    let sizes = policy::check(&fields, &bucket)?;
    let object = key.clone();
    let read = move |view: &mut dyn crate::database::View| {
        let key = access_key_id.map(|id| keys::authenticate(view, &id)).transpose()?;
        Ok((Target::read(view, key.as_ref(), &bucket, Some((&object, None)))?, key))
    };
    let (target, access_key) = storage.index.read(read).await?;
    exchange.state().key = access_key.as_ref().map(|key| key.name.clone());
    let caller = Caller {
        exchange: exchange.clone(),
        key: access_key,
        headers: as_headers(&fields, &request)?,
        query: Vec::new(),
    };
    let call = Call { caller: Arc::new(caller), target: Arc::new(target) };
    call.require(Action::PUT_OBJECT, Some(&key))?;

    let (attributes, customer_key) = call.new_attributes(&key)?;
    let expected = Expected::of_data(&call.caller.headers)?;
    room.store(u64::MAX, Ordering::Relaxed);
    let mut size = 0;
    let data = file.map(|piece| {
        let piece = piece.map_err(malformed)?;
        size += piece.len() as u64;
        match size {
            _ if size > limits::UPLOAD_BYTES => Err(too_large()),
            _ if size > *sizes.end() => {
                Err(s3_error!(EntityTooLarge, "The policy allows up to {} bytes.", sizes.end()))
            }
            _ => Ok(piece),
        }
    });
    let written = call.receive(data, &expected, customer_key.as_ref()).await?;
    if written.size < *sizes.start() {
        return Err(s3_error!(
            EntityTooSmall,
            "The policy asks for at least {} bytes.",
            sizes.start()
        ));
    }
    expected.verify(&written.digests)?;
    let version =
        call.commit_object(&key, written.into(), attributes, WriteCondition::default()).await?;
    respond(&fields, &call, &request, &key, &version.etag)
}
