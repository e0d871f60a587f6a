//! The suites that every source and sink passes, a fault proxy and real servers.

pub mod data;
pub mod kill_loop;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod sink_suite;
pub mod source_suite;
pub mod writer;

/// Runs a future on a runtime of its own.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.expect("a runtime").block_on(future)
}

/// Declares one test for each case of a suite.
#[doc(hidden)]
#[macro_export]
macro_rules! suite_tests {
    (@one [$(#[$attribute:meta])*] $fixture:ty; $($module:ident)::+ => $case:ident) => {
        #[test]
        $(#[$attribute])*
        fn $case() {
            $crate::block_on($crate::$($module)::+::$case::<$fixture>());
        }
    };
    ($attributes:tt $fixture:ty; $($($module:ident)::+ => $case:ident,)*) => {
        $($crate::suite_tests! { @one $attributes $fixture; $($module)::+ => $case })*
    };
}
