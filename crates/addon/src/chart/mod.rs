//! Helm charts, rendered by the real helm so that a chart sees what it would under Helm.

mod archive;
mod discovery;
mod helm;
mod predecessor;
mod proxy;
mod random;
mod release;

pub use self::archive::Chart;
pub(crate) use self::discovery::served_by;
pub use self::helm::Installation;
pub use self::release::{Renderer, Rendering};
