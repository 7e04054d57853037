CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP = 'DELETE' AND NOT EXISTS (SELECT 1 FROM calls WHERE key = OLD.call) THEN
        RETURN OLD;
    END IF;
    RAISE EXCEPTION 'the journal is append-only';
END $$;

CREATE TRIGGER journal_goes_only_with_its_call BEFORE UPDATE OR DELETE ON journal
FOR EACH ROW EXECUTE FUNCTION refuse_change();

-- A table's files do not shrink when rows go, so the bytes in use are counted here, with 200 for a row's overhead.
-- A transaction adds them up in a setting, and to this column once: many updates of one row take quadratic time.
ALTER TABLE format ADD used BIGINT NOT NULL DEFAULT 0;

CREATE FUNCTION count_bytes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('toolbay.grown', (
        coalesce(nullif(current_setting('toolbay.grown', true), '')::bigint, 0)
        + coalesce(octet_length(NEW::text) + 200, 0) - coalesce(octet_length(OLD::text) + 200, 0)
    )::text, true);
    RETURN NULL;
END $$;

DO $$
DECLARE counted name;
BEGIN
    FOR counted IN SELECT tablename FROM pg_tables
        WHERE schemaname = current_schema AND tablename NOT IN ('format', 'leases') LOOP
        EXECUTE format('CREATE TRIGGER counts_bytes AFTER INSERT OR UPDATE OR DELETE ON %I
            FOR EACH ROW EXECUTE FUNCTION count_bytes()', counted);
    END LOOP;
END $$;
