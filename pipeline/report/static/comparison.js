showMistakes((encoded) => {
  const [treatment, control] = [encoded.treatment, encoded.control].map(decodePredictions);
  const listExclusiveErrors = (side, other) =>
    sortByConfidence(side.filter((prediction, row) => isWrong(prediction) && !isWrong(other[row])));
  return [
    { id: "fixed", noun: "mistake", change: "mended", predictions: listExclusiveErrors(control, treatment) },
    { id: "regressed", noun: "mistake", change: "broken", predictions: listExclusiveErrors(treatment, control) },
  ];
});
