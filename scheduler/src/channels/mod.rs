//! Telegram and webhooks.
