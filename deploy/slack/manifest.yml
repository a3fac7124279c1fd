# Paste this at api.slack.com/apps, under "Create New App", "From a manifest". docs/slack.md has the other steps.
display_information:
  name: Manyhands
  description: An AI teammate that works on your repositories
features:
  app_home:
    messages_tab_enabled: true
    messages_tab_read_only_enabled: false
  bot_user:
    display_name: manyhands
    always_online: true
oauth_config:
  scopes:
    bot:
      - app_mentions:read
      - chat:write
      - reactions:write
      - files:read
      # Hearing messages, catching up, and looking for a post before it is sent again.
      - channels:history
      - groups:history
      - im:history
      - mpim:history
      # Listing the conversations to catch up on.
      - channels:read
      - groups:read
      - im:read
      - mpim:read
settings:
  # For the Events API, set this to false and give the request_url below.
  socket_mode_enabled: true
  token_rotation_enabled: false
  event_subscriptions:
    # request_url: https://brain.example.com/triggers/slack
    bot_events:
      - app_mention
      - message.channels
      - message.groups
      - message.im
      - message.mpim
