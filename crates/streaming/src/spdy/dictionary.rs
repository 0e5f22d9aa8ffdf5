//! The dictionary with which SPDY/3 primes its header compression, from section 2.6.10.1 of its draft.

/// The dictionary starts with these words, each after its length.
const WORDS: &str = "\
    options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,accept-ranges,a\
    ge,allow,authorization,cache-control,connection,content-base,content-encoding,content-language,content-l\
    ength,content-location,content-md5,content-range,content-type,date,etag,expect,expires,from,host,if-matc\
    h,if-modified-since,if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragm\
    a,proxy-authenticate,proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,u\
    pgrade,user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public\
    ,set-cookie,keep-alive,origin";
const REST: &str = "\
    100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505203 Non-Author\
    itative Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized403 Forbidden404 No\
    t Found500 Internal Server Error501 Not Implemented503 Service UnavailableJan Feb Mar Apr May Jun Jul Au\
    g Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMTchunked,text/html,image/png,image/jpg,\
    image/gif,application/xml,application/xhtml+xml,text/plain,text/javascript,publicprivatemax-age=gzip,def\
    late,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0.";

/// The dictionary's Adler-32, by which a zlib stream names it.
pub(super) const ID: [u8; 4] = [0xe3, 0xc6, 0xa7, 0xc2];

pub(super) fn bytes() -> Vec<u8> {
    WORDS.split(',').flat_map(super::with_length).chain(REST.bytes()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_has_the_checksum_that_peers_name() {
        let step = |(low, high): (u32, u32), byte| {
            let low = (low + u32::from(byte)) % 65_521;
            (low, (high + low) % 65_521)
        };
        let (low, high) = super::bytes().into_iter().fold((1, 0), step);
        assert_eq!((high << 16 | low).to_be_bytes(), super::ID);
    }
}
