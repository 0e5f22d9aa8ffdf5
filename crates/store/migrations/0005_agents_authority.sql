-- The digest of the CA whose certificate an agent last linked with, once the hub's CA has been replaced.
ALTER TABLE agents ADD COLUMN authority TEXT;
