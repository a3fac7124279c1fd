ALTER TABLE triggers ADD said_at timestamptz; -- by the clock of a service that may deliver out of order
