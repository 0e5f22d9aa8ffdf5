word: one
exit: 0
