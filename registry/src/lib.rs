//! The stores, the HTTP API and the promoter of quorate.
