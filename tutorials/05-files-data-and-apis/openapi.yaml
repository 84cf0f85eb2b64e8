openapi: 3.1.0
info: {title: Payments, version: "1"}
paths:
  /orders/{order}/refunds:
    post:
      operationId: refund_order
      summary: Pay money back to the customer.
      parameters:
        - {name: order, in: path, required: true, schema: {type: integer}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [eur]
              properties:
                eur: {type: number, maximum: 100}
      responses:
        "201": {description: The refund was made.}
