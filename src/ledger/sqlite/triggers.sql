CREATE TRIGGER journal_is_never_changed BEFORE UPDATE ON journal
BEGIN SELECT RAISE(ABORT, 'the journal is append-only'); END;
CREATE TRIGGER journal_goes_only_with_its_call BEFORE DELETE ON journal
WHEN EXISTS (SELECT 1 FROM calls WHERE key = OLD.call)
BEGIN SELECT RAISE(ABORT, 'the journal is append-only'); END;
