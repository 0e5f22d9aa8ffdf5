//! Container images, and the sizes of volumes.

use crate::text::checked_text;
use crate::{ParseError, Version};

checked_text!(
    /// A reference to a container image: `[REGISTRY/]NAME[:TAG][@DIGEST]`.
    Image,
    "image",
    "write it as [REGISTRY/]NAME[:TAG][@DIGEST], with the name in lower case",
    |text| {
        let name = repository(text);
        let last = name.rsplit('/').next().unwrap_or_default();
        text.len() <= 512
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._/:@[]".contains(&byte))
            && !text.contains("//")
            && !text.ends_with([':', '@'])
            && last.starts_with(|c: char| c.is_ascii_alphanumeric())
            && !last.contains(|c: char| c.is_ascii_uppercase() || c == ':')
    }
);

checked_text!(
    /// A size in Kubernetes' notation, such as `5Gi`.
    Quantity,
    "size",
    "write it as a number and Mi, Gi or Ti, such as 5Gi",
    |text| ["Mi", "Gi", "Ti", "M", "G", "T"].iter().any(|unit| text.strip_suffix(unit).and_then(thousandths).is_some_and(|number| number > 0))
);

/// Reads a number with up to three decimals.
fn thousandths(number: &str) -> Option<u128> {
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    let is_valid = decimals.len() <= 3 && decimals.bytes().all(|byte| byte.is_ascii_digit());
    let decimals: u128 = format!("{decimals:0<3}").parse().ok().filter(|_| is_valid)?;
    Some(u128::from(whole.parse::<u32>().ok()?) * 1000 + decimals)
}

impl Quantity {
    /// Returns the size in bytes.
    pub fn bytes(&self) -> u64 {
        let (number, unit) = self.0.split_at(self.0.find(char::is_alphabetic).unwrap_or(0));
        let base: u128 = if unit.ends_with('i') { 1024 } else { 1000 };
        let power = match &unit[..1] {
            "M" => 2,
            "G" => 3,
            _ => 4,
        };
        u64::try_from(thousandths(number).unwrap_or(0) * base.pow(power) / 1000).unwrap_or(u64::MAX)
    }
}

fn repository(image: &str) -> &str {
    let name = image.split('@').next().unwrap_or_default();
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(start, _)| start)
}

impl Image {
    /// Returns the name that `cargo xtask image` gives to this release's image.
    pub fn of_this_release() -> Self {
        Self(format!("towline:{}", Version::current()))
    }

    /// Returns the image with `tag` in place of any tag and digest.
    pub fn with_tag(&self, tag: &str) -> Result<Self, ParseError> {
        format!("{}:{tag}", repository(&self.0)).parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_may_have_decimals() {
        let bytes = |text: &str| text.parse::<Quantity>().ok().map(|size| size.bytes());
        assert_eq!(
            ["1.5Gi", "0.25G", "5Mi"].map(bytes),
            [Some(3 << 29), Some(250_000_000), Some(5 << 20)]
        );
        assert_eq!(["0Gi", "1.-5Gi", "1.2345Gi", "1e3Gi", "512"].map(bytes), [None; 5]);
    }

    #[test]
    fn a_tag_replaces_the_tag_and_the_digest_and_not_the_port() {
        for (image, expected) in
            [("t", "t:2"), ("r:5000/t", "r:5000/t:2"), ("r:5000/t:1@sha256:ab", "r:5000/t:2")]
        {
            assert_eq!(image.parse::<Image>().unwrap().with_tag("2").unwrap().as_str(), expected);
        }
        for bad in ["", "a b", "https://r/t", "r/T", "t:", "r/", "t:1:2"] {
            assert!(bad.parse::<Image>().is_err(), "{bad}");
        }
    }
}
