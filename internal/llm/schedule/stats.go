package schedule

// AddWork adds the work of another engine, and leaves the load as it is.
func (s *Stats) AddWork(other Stats) {
	s.PromptTokens += other.PromptTokens
	s.CachedTokens += other.CachedTokens
	s.RestoredTokens += other.RestoredTokens
	s.GeneratedTokens += other.GeneratedTokens
	s.Drafted += other.Drafted
	s.Accepted += other.Accepted
	s.Preemptions += other.Preemptions
}
