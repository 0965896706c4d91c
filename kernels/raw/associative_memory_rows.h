// The row kernels of associative_memory_args.h, written once for all backends. Each ProcessRow()
// does the work of one row. Include this file after dpfp_row.h, whose requirements it shares.

BATON_ROW_FUNCTION void ProcessRow(const raw::ReadFeaturesForwardArgs& args, int64_t row,
                                   float* scratch) {
  const DpfpRow features(args.map, row, scratch);
  const float factor = 1 / features.normalizer();
  features.ForEachPair([&](const auto& pair) BATON_LAMBDA {
    pair.StoreScaled(factor, args.read_weights, row, args.type);
  });
}

// For w = k / n with the gradient dw, the gradient of n is -(dw . w) / n.
BATON_ROW_FUNCTION void ProcessRow(const raw::ReadFeaturesBackwardArgs& args, int64_t row,
                                   float* scratch) {
  const DpfpRow features(args.map, row, scratch);
  const float factor = 1 / features.normalizer();
  const float key_sum_scale =
      args.map.has_denominator
          ? -factor * features.ComputeDot(args.read_weights_grad, row, args.type)
          : 0;
  StoreScalar(key_sum_scale, args.key_sum_grad_scales, row, args.type);
  const auto get_grad = [&](const auto& pair) BATON_LAMBDA {
    return Broadcast(factor) *
           (pair.LoadSelected(args.read_weights_grad, row, args.type) +
            Broadcast(key_sum_scale) * pair.LoadSelected(args.map.key_sum, features.sample()));
  };
  features.StoreKeyGrad(get_grad, args.key_grad, row * args.map.key_dim, args.key_grad_type);
}

BATON_ROW_FUNCTION bool IsKeySumZero(const raw::FeatureMapArgs& map, int64_t sample) {
  const int64_t feature_count = raw::kDpfpExpansion * map.key_dim;
  Real magnitude = Broadcast(0.0F);
  ForEachVector(feature_count, [&](int feature, auto lane_count) BATON_LAMBDA {
    const Real x = LoadElements(map.key_sum, sample * feature_count + feature, lane_count);
    magnitude = magnitude + Select(IsNegative(x), Broadcast(0.0F) - x, x);
  });
  return SumLanes(magnitude) == 0;
}

BATON_ROW_FUNCTION float ComputeGamma(const raw::WriteFeaturesForwardArgs& args,
                                      const DpfpRow& features) {
  if (!args.map.has_denominator) return 0;
  if (!args.has_correction || IsKeySumZero(args.map, features.sample())) return 1;
  const float epsilon = static_cast<float>(args.map.normalizes_features ? raw::kUnitNormEpsilon
                                                                        : raw::kNormalizerEpsilon);
  return fminf(fmaxf(1 - features.normalizer() / (features.ComputeSquaredNorm() + epsilon), 0), 1);
}

BATON_ROW_FUNCTION void ProcessRow(const raw::WriteFeaturesForwardArgs& args, int64_t row,
                                   float* scratch) {
  const DpfpRow features(args.map, row, scratch);
  const float logit =
      args.gate_logits[row * args.map.key_stride] +
      *raw::GetGroupVector(args.gate_bias, args.gate_bias_stride, args.rows_per_group, row);
  StoreScalar(ComputeGamma(args, features), args.gammas, row);
  StoreScalar(1 / (1 + expf(-logit)), args.betas, row);
  const float factor = -1 / features.normalizer();
  features.ForEachPair([&](const auto& pair) BATON_LAMBDA {
    pair.StoreScaled(1, args.features, row);
    pair.StoreScaled(factor, args.negated_read_weights, row);
  });
}

// The gradient of delta is beta k G. The features enter the matrix update, the retrieval k A / n,
// the key sum and n, which give the four terms of their gradient.
BATON_ROW_FUNCTION void ProcessRow(const raw::WriteFeaturesBackwardArgs& args, int64_t row,
                                   float* scratch) {
  const DpfpRow features(args.map, row, scratch);
  const float beta = args.betas[row];
  const float gamma = args.gammas[row];
  const float retrieval_scale = -beta / features.normalizer();
  const float normalizer_grad = args.map.has_denominator
                                    ? -retrieval_scale *
                                          features.ComputeDot(args.retrieval_products, row) /
                                          features.normalizer()
                                    : 0;
  const float logit_grad = beta * (1 - beta) * features.ComputeDot(args.update_products, row);
  StoreScalar(retrieval_scale, args.value_scales, row);
  StoreScalar(normalizer_grad, args.key_scales, row);
  StoreScalar(logit_grad, args.gate_bias_grads, row);
  StoreScalar(logit_grad, args.gate_logit_grad, row * args.map.key_stride, args.type);
  const auto get_grad = [&](const auto& pair) BATON_LAMBDA {
    return Broadcast(beta) * pair.LoadSelected(args.update_products, row) +
           Broadcast(retrieval_scale) * pair.LoadSelected(args.retrieval_products, row) +
           Broadcast(gamma) * pair.LoadSelected(args.next_key_sum_grad, features.sample()) +
           Broadcast(normalizer_grad) * pair.LoadSelected(args.map.key_sum, features.sample());
  };
  features.StoreKeyGrad(get_grad, args.key_grad, row * args.map.key_stride, args.type);
}
