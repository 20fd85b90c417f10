showMistakes((encoded) => {
  const consensus = decodePredictions(encoded);
  return [{ id: "label-errors", noun: "image", predictions: readEmbeddedJson("indices").map((index) => consensus[index]) }];
});
